#include "core/kernels/ir/indexing.h"

namespace graphkiln::kernels {
namespace {

// A leaf has no memory to read from.
Expr Materialised(const Expr& x) {
  const Graph& graph = x.builder->graph();
  if (KindOf(ProducerOf(graph, RootOf(graph, x.value))) != Kind::kLeaf) return x;
  return x.builder->Make(Prim::kCopy, {x.value}, x.dtype(), x.shape());
}

}  // namespace

Expr PositionIn(ExprBuilder& builder, const Dims& shape, int64_t axis, const Dim& start) {
  Require(0 <= axis && axis < std::ssize(shape));
  Dims along(shape.size() - axis, 1);
  along[0] = shape[axis];
  return Broadcast(Reshape(builder.Position(shape[axis], DType::kI64, start), along), shape);
}

Expr TableOf(const Expr& x, const Axes& axes) {
  Axes order = axes;
  Dims shape;
  for (const int64_t axis : axes) shape.push_back(x.size(axis));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool is_indexed = std::ranges::count(axes, axis) > 0;
    if (!is_indexed) order.push_back(axis);
    shape.push_back(is_indexed ? 1 : x.size(axis));
  }
  return Reshape(Permute(x, std::move(order)), shape);
}

Expr Gather(const Expr& table, const std::vector<Expr>& indices, const std::optional<Expr>& fallback) {
  Require(IsStorable(table.dtype()), "an element type that kernels lack");
  Require(!indices.empty() && table.rank() == std::ssize(indices) + indices[0].rank());
  const Dims shape = indices[0].shape();
  Dims widened = table.shape();
  std::ranges::copy(shape, widened.begin() + std::ssize(indices));
  ValueList inputs = {Broadcast(Materialised(table), widened).value};
  for (const Expr& index : indices) {
    Require(IsInteger(index.dtype()));
    inputs.push_back(Broadcast(index, shape).value);
  }
  if (fallback) {
    Require(fallback->dtype() == table.dtype());
    inputs.push_back(Broadcast(*fallback, shape).value);
  }
  return table.builder->Make(fallback ? Prim::kGatherOr : Prim::kGather, std::move(inputs), table.dtype(),
                             shape);
}

Expr Overlay(const Expr& base, const Expr& part, const Axes& axes, const Dims& starts) {
  const Dims& shape = base.shape();
  std::vector<Expr> indices;
  indices.reserve(axes.size());
  for (size_t i = 0; i < axes.size(); ++i)
    indices.push_back(PositionIn(*part.builder, shape, axes[i], 0 - starts[i]));
  return Gather(TableOf(part, axes), indices, base);
}

}  // namespace graphkiln::kernels
