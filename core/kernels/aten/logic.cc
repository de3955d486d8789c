// Comparisons, and logical and bitwise ops.
#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

// Of two operands, PyTorch promotes to the type of that with the higher priority. Floats come before integers
// and those before bools. Within each, a tensor with axes comes before one without, and that before a number.
std::pair<int, int> PriorityOf(const AtenCall& c, std::string_view name) {
  const int category =
      static_cast<int>(c.dtype(name) != DType::kBool) + static_cast<int>(IsFloat(c.dtype(name)));
  return {category, c.is_number(name) ? 0 : 1 + static_cast<int>(c.tensor(name).rank() > 0)};
}

// Between equals, the promoted type holds both exactly.
Expr Promoted(const AtenCall& c, std::string_view name, std::string_view rival) {
  const bool yields = PriorityOf(c, name) < PriorityOf(c, rival);
  const DType dtype = c.dtype(yields ? rival : name);
  if (IsInteger(dtype) && c.is_number(name) && c.dtype(rival) != DType::kBool)
    return c.WholeNumber(name, dtype);
  const Expr x = c[name];
  if (!yields || x.dtype() == DType::kBool || dtype == DType::kBool) return x;
  Require(IsStorable(dtype), "the result depends on the default dtype");
  return dtype == DType::kF32 ? x : Cast(x, dtype);
}

Formula Comparison(std::string_view ops, Expr (*compare)(const Expr&, const Expr&)) {
  const auto expand = [compare](const AtenCall& c) {
    const Expr a = Promoted(c, "self", "other");
    return compare(a, Promoted(c, "other", "self"));
  };
  return {ops, "self other", expand, Gives::kFloatsOrBools};
}

// Only the bitwise ops give integers.
Formula Connective(std::string_view ops, Prim of_integers, Expr (*of_bools)(const Expr&, const Expr&)) {
  const auto expand = [of_integers, of_bools](const AtenCall& c) {
    if (c.result().dtype != DType::kBool) return Apply(of_integers, {c["self"], c["other"]});
    const Expr a = Cast(c["self"], DType::kBool);
    return of_bools(a, Cast(c["other"], DType::kBool));
  };
  return {ops, "self other", expand, Gives::kAnyStorable};
}

Expr Differ(const Expr& a, const Expr& b) { return Not(Equal(a, b)); }

}  // namespace

Formulas Logic() {
  using C = const AtenCall&;
  return {
      Comparison("lt.Tensor lt.Scalar", [](const Expr& a, const Expr& b) { return a < b; }),
      Comparison("le.Tensor le.Scalar", [](const Expr& a, const Expr& b) { return a <= b; }),
      Comparison("gt.Tensor gt.Scalar", [](const Expr& a, const Expr& b) { return b < a; }),
      Comparison("ge.Tensor ge.Scalar", [](const Expr& a, const Expr& b) { return b <= a; }),
      Comparison("eq.Tensor eq.Scalar", Equal),
      Comparison("ne.Tensor ne.Scalar", Differ),
      Connective("logical_and bitwise_and.Tensor bitwise_and.Scalar", Prim::kAnd, Minimum),
      Connective("logical_or bitwise_or.Tensor bitwise_or.Scalar", Prim::kOr, Maximum),
      Connective("logical_xor bitwise_xor.Tensor bitwise_xor.Scalar", Prim::kXor, Differ),
      {"logical_not bitwise_not", "self",
       [](C c) { return c.result().dtype == DType::kBool ? Not(c["self"]) : -1 - c["self"]; },
       Gives::kAnyStorable},
      {"isnan", "self", [](C c) { return Differ(c["self"], c["self"]); }, Gives::kFloatsOrBools},
  };
}

}  // namespace graphkiln::kernels::formulas
