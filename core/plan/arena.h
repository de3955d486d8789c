// Gives each intermediate of known size its place in one arena.
#pragma once

#include <stop_token>

#include "core/plan/streams.h"

namespace graphkiln::planning {

struct ArenaLayout {
  std::vector<Placement> placements;
  int64_t bytes = 0;
  int64_t lower_bound = 0;  // For these lifetimes.
};

ArenaLayout LayOutArena(const Workload& workload, const Streams& streams, int64_t alignment,
                        const std::stop_token& stop);

}  // namespace graphkiln::planning
