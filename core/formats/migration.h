// Version 1 of the stored formats has PyTorch's arguments as Python prints them, such as "None" or
// "[True, False]". Every reader of a graph passes it through here, so nothing else sees that form.
#pragma once

#include "core/ir/graph.h"

namespace graphkiln {

// Leaves alone a graph that has none of PyTorch's ops, or whose arguments are typed already.
void MigrateArguments(Graph& graph);

// The oldest version of the .ir and .dat formats that can hold the graph, so that older programs can read it
// if possible.
int FormatVersionFor(const Graph& graph);

}  // namespace graphkiln
