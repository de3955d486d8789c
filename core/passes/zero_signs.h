// x + 0 is x, except that it turns -0 into +0. The two compare equal, but 1 / x tells them apart.
#pragma once

#include "core/ir/graph.h"

namespace graphkiln {

// For each value, whether the sign of a zero in it could change a result of the graph by more than that.
SideTable<ValueId, bool> FindWhereZeroSignsMatter(const Graph& graph);

}  // namespace graphkiln
