// Which nodes may compute in float16, whose numbers end at 65504 and have three digits.
#pragma once

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// Whether that input is in float32, and changes its type with the node. A setting such as a scale does not.
bool IsFloat32Operand(const Graph& graph, NodeId id, size_t input);

// In topological order. `graph` has its types and its weights. Fails for a weight that float16 cannot hold,
// unless it is a mask or a bound, whose readers stay in float32.
StatusOr<std::vector<NodeId>> ChooseFloat16Nodes(const Graph& graph, const std::vector<std::string>& kept);

}  // namespace graphkiln::client
