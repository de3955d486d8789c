#include <algorithm>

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

// A launch's sizes as dimensions.
class LaunchGeometry {
 public:
  LaunchGeometry(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch)
      : e_(executable), dims_(dims), launch_(launch), kernel_(Item(executable.kernels(), launch.kernel())) {}

  uint32_t output(uint32_t position) const { return Item(launch_.outputs(), position); }
  Dim points() const { return Product(OfIndices(kernel_.loops())); }
  uint32_t LayoutOf(uint32_t tensor) const { return Item(e_.variables(), tensor).layout(); }
  Dims ShapeOf(uint32_t tensor) const { return OfSizes(Item(e_.layouts(), LayoutOf(tensor)).shape()); }
  Dims StridesOf(uint32_t tensor) const { return OfSizes(Item(e_.layouts(), LayoutOf(tensor)).strides()); }
  Dim DenseCountOf(uint32_t tensor) const { return DenseCount(ShapeOf(tensor), StridesOf(tensor)); }

  // At each point of the loops, the kernel reads the input and then writes the output at the same place.
  bool ReadsThenWrites(uint32_t input, uint32_t output) const {
    const v1::Kernel::Operand& read = Item(kernel_.operands(), input);
    const v1::Kernel::Operand& written = Item(kernel_.operands(), launch_.inputs_size() + output);
    return read.dtype() == written.dtype() && read.pass() <= written.pass() && OfIndex(read.offset()).Is(0) &&
           OfIndex(written.offset()).Is(0) &&
           ProvablyEqual(OfIndices(read.strides()), OfIndices(written.strides()));
  }

 private:
  template <typename Table>
  static const Table::value_type& Item(const Table& table, uint32_t position) {
    return table[static_cast<int>(position)];
  }

  Dim OfIndex(const v1::Kernel::Index& index) const {
    return index.has_constant() ? Dim(index.constant()) : dims_[Item(launch_.numbers(), index.number())];
  }

  Dims OfIndices(const google::protobuf::RepeatedPtrField<v1::Kernel::Index>& indices) const {
    Dims result;
    for (const v1::Kernel::Index& index : indices) result.push_back(OfIndex(index));
    return result;
  }

  Dims OfSizes(const google::protobuf::RepeatedField<uint32_t>& sizes) const {
    Dims result;
    for (const uint32_t size : sizes) result.push_back(dims_[size]);
    return result;
  }

  const v1::Executable& e_;
  const Dims& dims_;
  const v1::Launch& launch_;
  const v1::Kernel& kernel_;
};

}  // namespace

bool OverwritesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                       const v1::Launch::Reuse& reuse) {
  const LaunchGeometry geometry(executable, dims, launch);
  return geometry.ReadsThenWrites(reuse.input(), reuse.output()) &&
         ProvablyEqual(geometry.points(),
                       geometry.DenseCountOf(launch.inputs(static_cast<int>(reuse.input())))) &&
         ProvablyEqual(geometry.points(), geometry.DenseCountOf(geometry.output(reuse.output())));
}

bool UpdatesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                    const v1::Launch::Update& update) {
  const LaunchGeometry geometry(executable, dims, launch);
  const uint32_t argument = update.argument();
  const Dims shape = geometry.ShapeOf(argument);
  for (int input = 0; input < launch.inputs_size(); ++input) {
    if (launch.inputs(input) == argument && !(geometry.ReadsThenWrites(input, update.output()) &&
                                              ProvablyEqual(geometry.points(), Product(shape))))
      return false;
  }
  return geometry.LayoutOf(argument) == geometry.LayoutOf(geometry.output(update.output())) &&
         (geometry.DenseCountOf(argument).known() || LieApart(shape, geometry.StridesOf(argument)));
}

}  // namespace graphkiln::executable
