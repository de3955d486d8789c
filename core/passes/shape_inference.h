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

}  // namespace graphkiln
