// Changes to what a model takes and gives, made before it is compiled.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// Each is "INPUT:1,3,224,224", where "?" leaves an open dimension so, or "SYMBOL=8". A name that gets
// just one size in either way has it in the other inputs too.
Status FixInputShapes(Graph& graph, const std::vector<std::string>& shapes);

// Puts the values of those names in place of the graph's first `replaced` results.
Status ChooseResults(Graph& graph, const std::vector<std::string>& names, size_t replaced);

}  // namespace graphkiln::client
