// When and where each node runs.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ir/graph.h"

namespace graphkiln {

struct Step {
  NodeId node;
  uint32_t stream = 0;
};

// The run-stage nodes in execution order. The steps of a node's regions follow its own.
struct Plan {
  std::vector<Step> steps;
};

}  // namespace graphkiln
