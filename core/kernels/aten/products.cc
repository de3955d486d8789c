// Matrix products. The job chooses what runs them, and their layouts are ours to choose.
#include "core/kernels/aten/formula.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels::formulas {
namespace {

Expr MatrixProduct(const AtenCall& c, std::string_view left, std::string_view right,
                   std::optional<Expr> bias = {}) {
  const Expr a = c.tensor(left);
  const Expr b = c.tensor(right);
  const DType dtype = c.result().dtype;
  Require((a.rank() == 2 || a.rank() == 3) && a.rank() == b.rank() && a.dtype() == dtype &&
          b.dtype() == dtype);
  Dims shape = a.shape();
  shape.back() = b.shape().back();
  ValueList inputs = {a.value, b.value};
  if (bias) {
    Require(a.rank() == 2 && bias->dtype() == dtype && ProvablyEqual(bias->shape(), Dims{shape.back()}));
    inputs.push_back(bias->value);
  }
  const int64_t operations = IntOr(c.builder().graph().node(c.node()).attributes, kOperationsAttribute, 0);
  return c.builder().Make(Prim::kProduct, inputs, dtype, shape,
                          {{std::string(kOperationsAttribute), operations}});
}

Expr ProductWithBias(const AtenCall& c) {
  Require(c.number("alpha", 1) == 1 && c.number("beta", 1) == 1);
  return MatrixProduct(c, "mat1", "mat2", c.tensor("self"));
}

}  // namespace

Formulas Products() {
  using C = const AtenCall&;
  return {
      {"mm bmm", "self mat2", [](C c) { return MatrixProduct(c, "self", "mat2"); }},
      {"addmm", "self mat1 mat2 beta alpha", ProductWithBias},
  };
}

}  // namespace graphkiln::kernels::formulas
