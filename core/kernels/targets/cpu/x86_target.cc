#include "core/kernels/targets/cpu/x86_target.h"

#include <algorithm>

#include "core/kernels/targets/cpu/emitter.h"
#include "core/kernels/targets/cpu/prelude.h"

namespace graphkiln::kernels::cpu {

// The same for every level, so that a graph is fused alike on all of them. A short loop joins the row so that
// the row is worth the work of finding its start.
FusionLimits X86Target::limits() const {
  return {.most_primitives = 96,
          .most_streams = 20,
          .widest_vector = 16,
          .short_loop = 8,
          .logits_in_tile = 1 << 20,
          .checks_logits = true};
}

std::string X86Target::Prelude() const { return PreludeFor(lanes_); }

KernelCode X86Target::Generate(const LoopNest& nest, const CallSizes& sizes) const {
  const rows::Schedule schedule = rows::MakeSchedule(nest, rows::Spills::kOneCostlyValue);
  const double partial_results =
      std::min(kMostChunks * sizes.columns, sizes.points / kLeastRowsInChunk + sizes.columns);
  return {
      .source = EmitC(nest, schedule),
      .passes = PassesByBuffer(nest, schedule),
      .scratch_bytes = partial_results * sizeof(double) * static_cast<double>(schedule.ColumnAccumulators())};
}

}  // namespace graphkiln::kernels::cpu
