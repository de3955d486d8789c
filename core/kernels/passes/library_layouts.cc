#include "core/kernels/passes/library_layouts.h"

namespace graphkiln::kernels {
namespace {

// Each row lies without gaps, and a step along any axis from `first_axis` on leaves it. A step along an axis
// before `first_distinct_axis` may instead stay in place.
bool HasWholeRows(const Strided& tensor, size_t first_axis, size_t first_distinct_axis) {
  const Dim& length = tensor.shape.back();
  for (size_t axis = first_axis; axis + 1 < tensor.shape.size(); ++axis) {
    const Dim& stride = tensor.strides[axis];
    const bool is_sound = stride.Is(0) ? axis < first_distinct_axis
                                       : stride.ExactDiv(length).known() || (stride - length).IsAtLeast(0);
    if (!tensor.shape[axis].Is(1) && !is_sound) return false;
  }
  return length.Is(1) || tensor.strides.back().Is(1);
}

}  // namespace

Axes WithLastTwoSwapped(size_t rank) {
  Axes axes = AxesBetween(0, static_cast<int64_t>(rank));
  std::swap(axes[rank - 1], axes[rank - 2]);
  return axes;
}

bool SuitsProduct(const Strided& operand) {
  const size_t rank = operand.shape.size();
  return HasWholeRows(operand, rank - 2, 0) ||
         HasWholeRows(operand.Permuted(WithLastTwoSwapped(rank)), rank - 2, 0);
}

bool SuitsAttentionAsQuery(const Strided& operand) { return HasWholeRows(operand, 0, 0); }
bool SuitsAttentionAsKeys(const Strided& operand) { return HasWholeRows(operand, 0, 2); }
bool SuitsAttentionAsMask(const Strided& operand) { return HasWholeRows(operand, 0, 3); }

std::optional<Strided> InFormat(const Strided& operand, const Axes& order) {
  Strided exact = operand;
  exact.strides = DenseStrides(operand.shape, order);
  return operand.LiesLike(exact.strides) ? std::optional(std::move(exact)) : std::nullopt;
}

}  // namespace graphkiln::kernels
