#include "core/kernels/ir/strided.h"

#include "core/ops/permutation.h"

namespace graphkiln::kernels {
namespace {

Dims RowMajor(const Dims& shape) { return DenseStrides(shape, AxesBetween(0, std::ssize(shape))); }

std::vector<double> Spacings(const Strided& tensor) {
  std::vector<double> spacings(tensor.shape.size() + 1);
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    const bool varies = !tensor.shape[axis].Is(1) && !tensor.strides[axis].Is(0);
    spacings[axis] = varies ? tensor.graph->Estimate(tensor.strides[axis]) : spacings[axis + 1];
  }
  return spacings;
}

Axes WidestFirst(const std::vector<double>& spacings, size_t rank) {
  Axes order = AxesBetween(0, static_cast<int64_t>(rank));
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return spacings[axis]; });
  return order;
}

}  // namespace

Dims DenseStrides(const Dims& shape, const Axes& order) {
  Dims strides(shape.size());
  Dim stride = 1;
  for (size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride = stride * shape[order[place]];
  }
  return strides;
}

Type StridedType(DType dtype, const Dims& shape, const Dims& strides) {
  Require(std::ranges::all_of(strides, &Dim::known), "strides that are too intricate");
  return {.dtype = dtype,
          .shape = shape,
          .strides = strides == RowMajor(shape) ? std::nullopt : std::optional(strides)};
}

Strided Strided::Whole(const Graph& graph, ValueId value) {
  const Type& type = graph.type(value);
  return {&graph, value, *type.shape, type.strides ? *type.strides : RowMajor(*type.shape)};
}

Axes Strided::Order() const { return WidestFirst(Spacings(*this), shape.size()); }

double Strided::Volume() const {
  double volume = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    volume *= strides[axis].Is(0) ? 1 : graph->Estimate(shape[axis]);
  return volume;
}

double Strided::Span() const {
  double span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    span += (graph->Estimate(shape[axis]) - 1) * graph->Estimate(strides[axis]);
  return std::max(span, 0.0);
}

bool Strided::LiesLike(const Dims& other_strides) const {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].Is(1) && !ProvablyEqual(strides[axis], other_strides[axis])) return false;
  }
  return true;
}

bool Strided::IsDense() const { return LiesLike(DenseStrides(shape, Order())); }

Strided Strided::Permuted(const Axes& axes) const {
  return {graph, buffer, ops::Permuted(shape, axes), ops::Permuted(strides, axes), offset};
}

Strided Strided::BroadcastTo(const Dims& wider) const {
  Dims spread(wider.size(), 0);
  for (size_t axis = 0, added = wider.size() - shape.size(); axis < shape.size(); ++axis) {
    if (!shape[axis].Is(1)) spread[added + axis] = strides[axis];
  }
  return {graph, buffer, wider, std::move(spread), offset};
}

Strided Strided::Sliced(int64_t axis, const Dim& start, int64_t step, const Dims& narrower) const {
  Strided sliced{graph, buffer, narrower, strides, offset + strides[axis] * start};
  sliced.strides[axis] = strides[axis] * step;
  return sliced;
}

// From the inside: each run of axes that follow each other in memory is shared out among new axes.
std::optional<Strided> Strided::Reshaped(const Dims& other) const {
  Strided reshaped{graph, buffer, other, Dims(other.size(), 1), offset};
  size_t next = other.size();
  for (size_t axis = shape.size(); axis > 0;) {
    if (shape[--axis].Is(1)) continue;
    const Dim stride = strides[axis];
    Dim run = shape[axis];
    while (axis > 0 && (shape[axis - 1].Is(1) || ProvablyEqual(strides[axis - 1], stride * run)))
      run = run * shape[--axis];
    for (Dim taken = 1; !ProvablyEqual(taken, run); taken = taken * other[next]) {
      if (next-- == 0) return std::nullopt;
      reshaped.strides[next] = stride * taken;
    }
  }
  return reshaped;
}

// Axes that the reshape joins must stay together, where the widest of them is. The innermost axis stays so.
Axes Strided::OrderToReshape(const Dims& other) const {
  std::vector<double> spacings = Spacings(*this);
  const int64_t innermost = Order().back();
  size_t first = 0;
  for (size_t end = 1; end <= shape.size(); ++end) {
    const Dim before = Product(std::span(shape).first(end));
    bool is_boundary = end == shape.size();
    for (size_t count = 0; count < other.size(); ++count)
      is_boundary |= ProvablyEqual(before, Product(std::span(other).first(count)));
    if (!is_boundary) continue;
    const std::span<double> group = std::span(spacings).subspan(first, end - first);
    std::ranges::fill(group, std::cmp_less_equal(first, innermost) && std::cmp_less(innermost, end)
                                 ? 0
                                 : std::ranges::max(group));
    first = end;
  }
  return WidestFirst(spacings, shape.size());
}

}  // namespace graphkiln::kernels
