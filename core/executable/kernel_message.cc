#include "core/executable/kernel_message.h"

#include <limits>

#include "core/kernels/ir/nest_printer.h"

namespace graphkiln::executable {
namespace {

void WriteIndex(kernels::Size size, v1::Kernel::Index& index) {
  if (size.is_parameter) return index.set_number(size.value);
  index.set_constant(size.value);
}

void WriteCount(const kernels::Count& count, v1::Kernel::Count& proto) {
  for (const auto& [size, part] : count.factors) {
    v1::Kernel::Count::Factor& factor = *proto.add_factors();
    WriteIndex(size, *factor.mutable_size());
    factor.set_part(part);
  }
  proto.set_divisor(count.divisor);
}

void WriteGrid(const kernels::Grid& grid, v1::Kernel::Grid& proto) {
  proto.set_threads(grid.threads);
  for (const kernels::Count& blocks : grid.stages) WriteCount(blocks, *proto.add_stages());
  if (grid.scratch_bytes) WriteCount(*grid.scratch_bytes, *proto.mutable_scratch_bytes());
  proto.set_most_calls(grid.most_calls);
}

// With no loops, nothing is said of where it reads and writes.
void WriteTiled(const kernels::TiledKernel& kernel, v1::Kernel& proto) {
  for (const kernels::TiledKernel::Tensor& tensor : kernel.tensors) {
    v1::Kernel::Operand& operand = *proto.add_operands();
    operand.set_dtype(ToString(tensor.dtype));
    operand.set_is_written(tensor.is_written);
    operand.set_pass(tensor.is_written ? 0 : std::numeric_limits<int>::max());
    operand.mutable_offset()->set_constant(0);
  }
  proto.set_number_count(kernel.parameter_count);
  proto.set_loop_nest(ToString(kernel));
}

void WriteNest(const kernels::CompiledKernel& kernel, v1::Kernel& proto) {
  const kernels::LoopNest& nest = kernel.nest;
  for (const kernels::NestLoop& loop : nest.loops) WriteIndex(loop.size, *proto.add_loops());
  for (size_t buffer = 0; buffer < nest.buffers.size(); ++buffer) {
    v1::Kernel::Operand& operand = *proto.add_operands();
    operand.set_dtype(ToString(nest.buffers[buffer].dtype));
    operand.set_is_written(nest.buffers[buffer].is_written);
    operand.set_pass(kernel.code.passes[buffer]);
    WriteIndex(nest.IndexInto(buffer).offset, *operand.mutable_offset());
    for (const kernels::Size stride : nest.IndexInto(buffer).strides)
      WriteIndex(stride, *operand.add_strides());
  }
  proto.set_number_count(nest.parameter_count);
  proto.set_loop_nest(ToString(nest));
}

}  // namespace

void WriteKernel(const kernels::CompiledKernel& kernel, v1::Kernel& proto) {
  kernel.tiled ? WriteTiled(*kernel.tiled, proto) : WriteNest(kernel, proto);
  if (kernel.code.grid) WriteGrid(*kernel.code.grid, *proto.mutable_grid());
  proto.set_source(kernel.code.source);
  proto.set_binary(kernel.binary);
}

}  // namespace graphkiln::executable
