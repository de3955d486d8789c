// The invariants that hold before and after every pass.
#pragma once

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

//  1. Every value is defined once, and has a name that no other value in its region or around it has.
//  2. A node's inputs and a region's results are defined earlier, in that region or around it. So there is
//     no cycle.
//  3. Nodes, values and regions agree on who belongs to whom, and use counts are right.
//  4. A registered op has as many inputs and outputs as it takes, and no required input is left out.
//  5. No node has two attributes of one name.
//  6. Every type is possible, and every tensor's bytes match its shape.
//  7. A load-stage node can be evaluated or is foldable, has a static type, and reads only constants and its
//  like.
//  8. Regions nest at most kMaxRegionDepth deep.
Status Verify(const Graph& graph);

// Invariant 4 for one node.
Status VerifyArity(const Graph& graph, NodeId id);

// Invariant 8, for readers to check before they descend.
Status VerifyDepth(int depth);

// A constant, or computed from constants at the load stage.
bool IsKnownAtLoad(const Graph& graph, ValueId id);

}  // namespace graphkiln
