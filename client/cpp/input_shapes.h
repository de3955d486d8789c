// The sizes that --input-shape gives to a model's inputs.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// Each is "INPUT:batch,3,224,?" or "SYMBOL=8". A number fixes an axis, a name opens it, and "?" opens it
// without a name or leaves it open. A symbol that gets just one size has it in the other inputs too.
Status SetInputShapes(Graph& graph, const std::vector<std::string>& shapes);

// The input or symbol that one of those is for. Empty if it is malformed.
std::string SubjectOfShape(const std::string& shape);

// A size of that name which is not known to equal any in the inputs.
Dim NewNamesake(const Graph& graph, const std::string& name);

}  // namespace graphkiln::client
