#include "core/kernels/passes/library_layouts.h"

namespace graphkiln::kernels {
namespace {

// Each row of a matrix lies without gaps, and the next one starts after it.
bool HasWholeRows(const Strided& tensor) {
  const size_t rows = tensor.shape.size() - 2;
  const Dim& length = tensor.shape.back();
  const Dim& stride = tensor.strides[rows];
  const bool are_apart = !stride.Is(0) && (stride.ExactDiv(length).known() || (stride - length).IsAtLeast(0));
  return (tensor.shape[rows].Is(1) || are_apart) && (length.Is(1) || tensor.strides.back().Is(1));
}

}  // namespace

Axes WithLastTwoSwapped(size_t rank) {
  Axes axes = AxesBetween(0, static_cast<int64_t>(rank));
  std::swap(axes[rank - 1], axes[rank - 2]);
  return axes;
}

bool SuitsProduct(const Strided& operand) {
  return HasWholeRows(operand) || HasWholeRows(operand.Permuted(WithLastTwoSwapped(operand.shape.size())));
}

std::optional<Strided> InFormat(const Strided& operand, const Axes& order) {
  Strided exact = operand;
  exact.strides = DenseStrides(operand.shape, order);
  return operand.LiesLike(exact.strides) ? std::optional(std::move(exact)) : std::nullopt;
}

}  // namespace graphkiln::kernels
