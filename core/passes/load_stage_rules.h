#pragma once

#include "core/ir/graph.h"

namespace graphkiln {

// Whether the client is sure to compute the node in little memory, whatever its weights hold.
bool CanLeaveToClient(const Graph& graph, NodeId id);

}  // namespace graphkiln
