// Spreads tasks over streams, which each run their own in order, and finds the waits between them.
#pragma once

#include "core/plan/workload.h"

namespace graphkiln::planning {

struct Streams {
  std::vector<uint32_t> of_task;
  std::vector<Wait> waits;  // No wait follows from the others, and so none can go.
  // By task: the first one from which on every task that allocates is sure to start after it has ended.
  std::vector<uint32_t> settled_at;
};

// With collectives, the last of several streams is theirs alone.
Streams AssignStreams(const Workload& workload, uint32_t count);

}  // namespace graphkiln::planning
