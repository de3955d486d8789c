// The memory that one order of a forward and a backward pass would take.
#pragma once

#include "core/plan/workload.h"

namespace graphkiln::planning {

inline constexpr int kPressurePower = 32;

struct Footprint {
  int64_t peak = 0;
  int64_t saved_bytes = 0;
  HalfBytes halves;
  int64_t snapshot_cost = 0;  // Of the snapshots that are saved.
  double pressure = 0;        // Near to that power of the peak, but it falls with any high step.
};

// `order` may list a forward task again after the start of the backward pass. Adjacent fusible tasks count as
// one kernel, and what only they read takes no memory. `owners` is by storage: the task that allocates it
// anew each time that it runs.
Footprint MeasureFootprint(const Workload& workload, std::span<const uint32_t> owners,
                           std::span<const uint32_t> order);

}  // namespace graphkiln::planning
