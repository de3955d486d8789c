#include "core/kernels/targets/cuda/cuda_target.h"

#include <limits>

#include "core/kernels/targets/cuda/body_writer.h"
#include "core/kernels/targets/cuda/emitter.h"

namespace graphkiln::kernels::cuda {
namespace {

// A constant for each file in `device`, such as kElementsText.
#include "cuda_texts.inc"

}  // namespace

// A thread finds each vector by itself, so no loop is too short to count rows.
FusionLimits CudaTarget::limits() const {
  return {.most_primitives = 96, .most_streams = 16, .widest_vector = 32, .logits_in_tile = 1 << 25};
}

CostModel CudaTarget::costs() const {
  return {.launch = 4000,
          .bytes_per_nanosecond = rates_.bytes,
          .operations_per_nanosecond = rates_.products,
          .operations_for_arithmetic = rates_.products / rates_.arithmetic,
          .sent_bytes_per_nanosecond = 100,
          .fused_launch = 200};
}

std::string CudaTarget::Prelude() const {
  return fmt::format("{}{}{}", kElementsText, kMemoryText, kReductionsText);
}

KernelCode CudaTarget::Generate(const LoopNest& nest, const CallSizes& sizes) const {
  const rows::Schedule schedule = rows::MakeSchedule(nest, rows::Spills::kNothing);
  const Mapping mapping = ChooseMapping(nest, schedule, sizes);
  Grid grid = GridOf(nest, schedule, mapping, sizes.is_one_of_many);
  KernelCode code{EmitCuda(nest, schedule, mapping, grid), PassesByBuffer(nest, schedule), {mapping.chunks}};
  // All of a row's threads load what does not vary along it, and nothing orders that with another's store.
  for (const rows::Step& step : schedule.steps) {
    const Instruction& instruction = nest.instructions[step.instruction];
    if (instruction.prim == Prim::kLoad && !step.varies_in_row && !schedule.accumulators.empty())
      code.passes[instruction.Get<Address>()->buffer] = std::numeric_limits<int>::max();
  }
  if (grid.scratch_bytes) {
    code.scratch_bytes = 1;
    for (const auto& [size, part] : grid.scratch_bytes->factors) {
      const bool is_setting = size.is_parameter && std::cmp_equal(size.value, nest.parameter_count);
      code.scratch_bytes *= is_setting ? static_cast<double>(mapping.chunks) : sizes.Estimate(size);
    }
  }
  code.grid = std::move(grid);
  return code;
}

KernelCode CudaTarget::GenerateTiled(const TiledKernel& kernel) const {
  return {
      .source = fmt::format("typedef {} LOGITS;\ntypedef {} ADDED;\n{}", DTypeName(kernel.tensors[0].dtype),
                            DTypeName(kernel.tensors[1].dtype), kHeadLossText),
      .grid = Grid{.threads = kUsualThreads}};
}

}  // namespace graphkiln::kernels::cuda
