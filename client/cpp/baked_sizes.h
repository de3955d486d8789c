// An exporter turns a fixed size into constants all over a model. With another size such a model fails, or
// worse, runs and computes something else. This infers every shape at the old sizes and at the new ones, and
// looks for the node that does not follow.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// An input's axis that was fixed, and now has another size or is open.
struct ChangedAxis {
  ValueId input;
  size_t axis = 0;
  int64_t old_size = 0;
};

// The error names the first such node, and a warning the first past which shapes cannot be followed. The
// graph is left without inferred shapes.
Status RefuseBakedSizes(Graph& graph, const std::vector<ChangedAxis>& changed,
                        std::vector<std::string>& warnings);

}  // namespace graphkiln::client
