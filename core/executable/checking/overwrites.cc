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

}  // namespace

bool OverwritesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                       const v1::Launch::Reuse& reuse) {
  const auto at = [](const auto& table, uint32_t position) -> decltype(auto) {
    return table[static_cast<int>(position)];
  };
  const auto of_index = [&](const v1::Kernel::Index& index) {
    return index.has_constant() ? Dim(index.constant()) : dims[at(launch.numbers(), index.number())];
  };
  const auto all = [](const auto& items, const auto& as_dim) {
    Dims result;
    std::ranges::transform(items, std::back_inserter(result), as_dim);
    return result;
  };
  const auto count_of = [&](uint32_t tensor) {
    const v1::Layout& layout = at(executable.layouts(), at(executable.variables(), tensor).layout());
    const auto of_size = [&](uint32_t size) { return dims[size]; };
    return DenseCount(all(layout.shape(), of_size), all(layout.strides(), of_size));
  };
  const v1::Kernel& kernel = at(executable.kernels(), launch.kernel());
  const v1::Kernel::Operand& read = at(kernel.operands(), reuse.input());
  const v1::Kernel::Operand& written = at(kernel.operands(), launch.inputs_size() + reuse.output());
  const Dims strides = all(read.strides(), of_index);
  const Dim count = Product(all(kernel.loops(), of_index));
  return read.dtype() == written.dtype() && read.pass() <= written.pass() && of_index(read.offset()).Is(0) &&
         of_index(written.offset()).Is(0) && ProvablyEqual(strides, all(written.strides(), of_index)) &&
         ProvablyEqual(count, count_of(at(launch.inputs(), reuse.input()))) &&
         ProvablyEqual(count, count_of(at(launch.outputs(), reuse.output())));
}

}  // namespace graphkiln::executable
