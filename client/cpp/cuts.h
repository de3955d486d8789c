// Cuts a model at its front or its back.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// Puts the values of those names in place of the graph's first `replaced` results.
Status ChooseResults(Graph& graph, const std::vector<std::string>& names, size_t replaced);

// Makes the values of those names the first inputs, with their inferred types. Of the earlier inputs and
// nodes, those stay that the results still need.
Status ChooseInputs(Graph& graph, const std::vector<std::string>& names);

// Unlike the pass dead_code, this takes unknown and random ops too: they lie beyond a cut.
Status EraseWhatResultsDoNotNeed(Graph& graph);

}  // namespace graphkiln::client
