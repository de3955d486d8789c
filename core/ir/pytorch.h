// What a graph of PyTorch's ops says beyond its types and arguments.
#pragma once

#include <algorithm>

#include "core/ir/search.h"

namespace graphkiln {

// Attributes that start with this are notes for the server, and no arguments of the op.
inline constexpr std::string_view kNotePrefix = "graphkiln.";
// On a node with one output: the op gives a sequence of one item, and the output is that item.
inline constexpr std::string_view kUnpacksAttribute = "graphkiln.unpacks";
// Opaque, on a call that only the job can make, since its function or an argument has no form as data.
inline constexpr std::string_view kFunctionAttribute = "graphkiln.function";
// On the node that starts the backward pass: how many of the graph's outputs the forward pass gives. The
// gradients follow them, and last come this node's own outputs, which autograd holds to the end.
inline constexpr std::string_view kForwardResultsAttribute = "graphkiln.forward_results";

// An ONNX model may use the domain too, but states no traits.
inline bool IsPyTorchGraph(const Graph& graph) {
  const auto is_traced = [&](NodeId id) {
    return graph.op(id).domain == kAtenDomain && graph.node(id).stated_traits != 0;
  };
  return graph.opset(kAtenDomain) >= kTypedAtenOpset ||
         (graph.has_stated_traits() && std::ranges::any_of(AllNodes(graph), is_traced));
}

}  // namespace graphkiln
