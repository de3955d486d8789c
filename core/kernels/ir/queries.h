// What the passes ask about a graph of primitives.
#pragma once

#include "core/kernels/ir/primitives.h"

namespace graphkiln::kernels {

inline bool StartsBackward(const Graph& graph, NodeId id) { return Has(graph.traits(id), kStartsBackward); }
// All of them in a graph for inference.
std::vector<NodeId> ForwardNodesOf(const Graph& graph);
std::string RecomputePolicyOf(const Node& node);

// Null unless there is a value, and that primitive gives it.
const Node* MadeBy(const Graph& graph, ValueId value, Prim prim);
// What a chain of views, or of reindexing primitives, starts from.
ValueId RootOf(const Graph& graph, ValueId value);

// Whether `late` is `early`, or an ATen value that stands for it. `formulas` has what lowering made of each.
bool StandsFor(const SideTable<ValueId, ValueId>& formulas, ValueId late, ValueId early);

std::vector<NodeId> UsersOf(const Graph& graph, ValueId value);
// "None" unless exactly one input of one node is the value's only use.
NodeId OnlyUserOf(const Graph& graph, ValueId value);

inline const Dims& ShapeOf(const Graph& graph, ValueId value) { return *graph.type(value).shape; }
inline std::vector<int64_t> IntsOf(const Node& node, std::string_view name) {
  return AttributeOr(node.attributes, name, std::vector<int64_t>());
}

// Fewer logits stay in cache, and plain kernels are faster for them.
inline bool IsWorthFusingAsHead(const Graph& graph, const Dims& logits) {
  return graph.Estimate(logits.back()) >= 1024 && graph.Estimate(Product(logits)) >= (1 << 19);
}

}  // namespace graphkiln::kernels
