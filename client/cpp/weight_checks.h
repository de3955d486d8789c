// Some rewrites take for granted what only the client can see of the weights.
#pragma once

#include <string_view>
#include <vector>

#include "core/ir/graph.h"
#include "graphkiln/v1/compiler.pb.h"

namespace graphkiln::client {

// Those that fired and that these weights do not bear out. `graph` is the result's, with its weights.
std::vector<std::string_view> FindRefutedRewrites(const Graph& graph, const v1::CompileResult& result);

}  // namespace graphkiln::client
