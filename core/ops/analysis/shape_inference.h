// Inference over a whole graph.
#pragma once

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

// A constant's tensor, or the one that a value's type spells out.
std::optional<Tensor> KnownContent(const Graph& graph, ValueId value);

// Gives each unknown dimension of the node's outputs a local symbol, by which it is known further on.
void NameUnknownSizes(Graph& graph, NodeId node);
void ForgetLocalSymbols(Graph& graph);

// InferTypes, except that a node inside a region never fails: a branch that is not taken may be ill-typed.
StatusOr<bool> RefineTypes(Graph& graph, NodeId node);

// One sweep over every node, which leaves local symbols. Says whether it changed a type.
StatusOr<bool> InferAllTypes(Graph& graph, const std::stop_token& stop = {});
// Leaves only the element types of what is computed at run time.
void ForgetInferredShapes(Graph& graph);

}  // namespace graphkiln
