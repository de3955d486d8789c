// What each of ONNX's ops means for a conversion to float16.
#pragma once

#include <optional>

#include "core/ir/graph.h"

namespace graphkiln::client {

enum class Float16Role : uint8_t {
  kStays,     // It needs float32, or ONNX or ONNX Runtime lacks it in float16, or it is unknown.
  kComputes,  // It is converted.
  kFollows,   // It only moves or compares, and so takes the type that its operands have anyway.
};
Float16Role Float16RoleOf(const Graph& graph, NodeId id);

// A long sum of products. An outer product, as of positions and frequencies, is none.
bool IsLayer(const Graph& graph, NodeId id);

// The input that is an angle or a coordinate.
std::optional<size_t> ExactInputOf(const Op& op);

// Whether ordinary inputs may give a result outside float16's range.
bool GivesWideValues(const Graph& graph, NodeId id);
// Whether such an input gives such a result. A product or a quotient of two tensors is how norms and means
// end.
bool KeepsValuesWide(const Graph& graph, NodeId id);

// Whether the node may be a step on a mask's way from that input.
bool PassesLargeValues(const Graph& graph, NodeId id, size_t input);

}  // namespace graphkiln::client
