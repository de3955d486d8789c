// Nodes that must stay as they are for the sake of what a runtime can see of a model as it loads it. It
// infers fewer shapes than we do, and acts on those that it finds.
#pragma once

#include "core/ir/graph.h"

namespace graphkiln {

// Whether a branch that an If is known not to take counts as still there.
enum class DeadBranches : uint8_t { kCount, kIgnore };

// The nodes are those behind
//   - a body that may not fit the shapes that reach it, which a runtime refuses once it sees them;
//   - the rows of a Loop that may not turn, whose shape is then what the runtime has inferred;
//   - a quantiser, since a runtime merges the float ops that it sees through, and so rounds otherwise.
SideTable<NodeId, bool> FindNodesThatRuntimesRelyOn(const Graph& graph, DeadBranches dead_branches);

// What a file must not declare of a node's outputs, for the same reasons.
enum class Secrecy : uint8_t {
  kNone,
  kNamesakes,  // That sizes of one name may differ, since a runtime merges ops by those names.
  kShape,
};
SideTable<NodeId, Secrecy> FindShapesToKeepFromRuntimes(const Graph& graph);

}  // namespace graphkiln
