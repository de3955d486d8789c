// Topological order. It depends on the graph alone, and its cost is linear at any depth.
#pragma once

#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

// A node is live if a result needs it, or if it or a node in its regions has effects.
SideTable<NodeId, bool> FindLiveNodes(const Graph& graph);

// The live nodes, each after those that it or its regions read from, and followed by the nodes of its
// regions. Nodes that are in order stay so, and with them effects. On a cycle, the error lists it.
StatusOr<std::vector<NodeId>> TopologicalOrder(const Graph& graph);

// Puts every region in that order, dead nodes included.
Status SortNodes(Graph& graph);

}  // namespace graphkiln
