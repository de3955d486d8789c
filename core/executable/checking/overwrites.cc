#include <algorithm>

#include "core/executable/checking/geometry.h"
#include "core/executable/checking/rules.h"

namespace graphkiln::executable {
namespace {

// How many elements these axes reach, if they reach each of the first so many once. Otherwise unknown.
Dim DenseCount(Dims shape, Dims strides) {
  Dim count = 1;
  while (true) {
    size_t axis = 0;
    while (axis < shape.size() && (shape[axis].Is(1) || !ProvablyEqual(strides[axis], count))) ++axis;
    if (axis == shape.size()) break;
    count = count * std::exchange(shape[axis], 1);
  }
  return std::ranges::all_of(shape, [](const Dim& size) { return size.Is(1); }) ? count : Dim();
}

// Each axis, in some order, steps past all that the ones before it reach.
bool LieApart(Dims shape, const Dims& strides) {
  const auto is_done = [](const Dim& size) { return size.Is(1); };
  for (Dim span = 1; !std::ranges::all_of(shape, is_done);) {
    std::pair<int64_t, size_t> nearest(INT64_MAX, shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t gap = (strides[axis] - span).constant().value_or(-1);
      if (!shape[axis].Is(1) && gap >= 0) nearest = std::min(nearest, {gap, axis});
    }
    if (nearest.second == shape.size()) return false;
    span = span + strides[nearest.second] * (std::exchange(shape[nearest.second], 1) - 1);
  }
  return true;
}

Dim DenseCountOf(const Geometry& geometry, uint32_t tensor) {
  return DenseCount(geometry.ShapeOf(tensor), geometry.StridesOf(tensor));
}

Dim PointsOf(const Geometry& geometry, const v1::Launch& launch) {
  return Product(geometry.OfIndices(launch, geometry.KernelOf(launch).loops()));
}

// At each point of the loops, the kernel reads the input and then writes the output at the same place.
bool ReadsThenWrites(const Geometry& geometry, const v1::Launch& launch, uint32_t input, uint32_t output) {
  const v1::Kernel::Operand& read = ItemOf(geometry.KernelOf(launch).operands(), input);
  const v1::Kernel::Operand& written =
      ItemOf(geometry.KernelOf(launch).operands(), launch.inputs_size() + output);
  return read.dtype() == written.dtype() && read.pass() <= written.pass() &&
         geometry.OfIndex(launch, read.offset()).Is(0) && geometry.OfIndex(launch, written.offset()).Is(0) &&
         ProvablyEqual(geometry.OfIndices(launch, read.strides()),
                       geometry.OfIndices(launch, written.strides()));
}

}  // namespace

bool OverwritesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                       const v1::Launch::Reuse& reuse) {
  const Geometry geometry(executable, dims);
  return ReadsThenWrites(geometry, launch, reuse.input(), reuse.output()) &&
         ProvablyEqual(PointsOf(geometry, launch),
                       DenseCountOf(geometry, ItemOf(launch.inputs(), reuse.input()))) &&
         ProvablyEqual(PointsOf(geometry, launch),
                       DenseCountOf(geometry, ItemOf(launch.outputs(), reuse.output())));
}

bool UpdatesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                    const v1::Launch::Update& update) {
  const Geometry geometry(executable, dims);
  const uint32_t argument = update.argument();
  const Dims shape = geometry.ShapeOf(argument);
  for (int input = 0; input < launch.inputs_size(); ++input) {
    if (launch.inputs(input) == argument && !(ReadsThenWrites(geometry, launch, input, update.output()) &&
                                              ProvablyEqual(PointsOf(geometry, launch), Product(shape))))
      return false;
  }
  return geometry.LayoutOf(argument) == geometry.LayoutOf(ItemOf(launch.outputs(), update.output())) &&
         (DenseCountOf(geometry, argument).known() || LieApart(shape, geometry.StridesOf(argument)));
}

}  // namespace graphkiln::executable
