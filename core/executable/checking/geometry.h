// An executable's layouts and a launch's indices, as dimensions that the rules can reason with.
#pragma once

#include "core/ir/dim.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

template <typename Table>
const Table::value_type& ItemOf(const Table& table, uint32_t position) {
  return table[static_cast<int>(position)];
}

class Geometry {
 public:
  // `dims` are the executable's sizes.
  Geometry(const v1::Executable& executable, const Dims& dims) : e_(executable), dims_(dims) {}

  const v1::Kernel& KernelOf(const v1::Launch& launch) const { return ItemOf(e_.kernels(), launch.kernel()); }
  uint32_t LayoutOf(uint32_t tensor) const { return ItemOf(e_.variables(), tensor).layout(); }
  Dims ShapeOf(uint32_t tensor) const { return OfSizes(ItemOf(e_.layouts(), LayoutOf(tensor)).shape()); }
  Dims StridesOf(uint32_t tensor) const { return OfSizes(ItemOf(e_.layouts(), LayoutOf(tensor)).strides()); }

  Dim OfIndex(const v1::Launch& launch, const v1::Kernel::Index& index) const {
    return index.has_constant() ? Dim(index.constant()) : dims_[ItemOf(launch.numbers(), index.number())];
  }

  Dims OfIndices(const v1::Launch& launch,
                 const google::protobuf::RepeatedPtrField<v1::Kernel::Index>& indices) const {
    Dims result;
    for (const v1::Kernel::Index& index : indices) result.push_back(OfIndex(launch, index));
    return result;
  }

 private:
  Dims OfSizes(const google::protobuf::RepeatedField<uint32_t>& sizes) const {
    Dims result;
    for (const uint32_t size : sizes) result.push_back(dims_[size]);
    return result;
  }

  const v1::Executable& e_;
  const Dims& dims_;
};

}  // namespace graphkiln::executable
