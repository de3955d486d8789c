#include "core/kernels/targets/cpu/x86_target.h"

#include <algorithm>

#include "core/kernels/targets/cpu/emitter.h"
#include "core/kernels/targets/cpu/prelude.h"
#include "core/kernels/targets/cpu/schedule.h"

namespace graphkiln::kernels::cpu {

// The same for every level, so that a graph is fused alike on all of them. A short loop joins the row so that
// the row is worth the work of finding its start.
FusionLimits X86Target::limits() const {
  return {.most_primitives = 96, .most_streams = 20, .widest_vector = 16, .short_loop = 8};
}

std::string X86Target::Prelude() const { return PreludeFor(lanes_); }

KernelCode X86Target::Generate(const LoopNest& nest) const {
  const Schedule schedule = MakeSchedule(nest);
  return {EmitC(nest, schedule), PassesByBuffer(nest, schedule)};
}

double X86Target::ScratchBytes(const LoopNest& nest, const NestExtent& extent) const {
  const double partial_results =
      std::min(kMostChunks * extent.columns, extent.points / kLeastRowsInChunk + extent.columns);
  return partial_results * sizeof(double) * static_cast<double>(MakeSchedule(nest).ColumnAccumulators());
}

}  // namespace graphkiln::kernels::cpu
