// Converts a compiled graph's float32 weights and arithmetic to float16. It needs the weights, and so runs in
// the client.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// Those that a converted value could get by accident. A file's initializer keeps its name even once a compile
// has dropped it, so this is asked of the graph as it was read.
std::vector<std::string> NamesLikeConvertedOnes(const Graph& graph);

// Every region keeps the types of its parameters and results. A weight becomes a load-stage Cast, so that it
// is converted as it is written. `kept` names ops, nodes and values that stay in float32.
Status ConvertToFloat16(Graph& graph, const std::vector<std::string>& kept,
                        const std::vector<std::string>& reserved_names);

}  // namespace graphkiln::client
