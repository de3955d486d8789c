#include "core/kernels/ir/queries.h"

#include "core/plan/plan.h"

namespace graphkiln::kernels {

std::vector<NodeId> ForwardNodesOf(const Graph& graph) {
  const std::vector<NodeId>& nodes = graph.region(kMainRegion).nodes;
  return {nodes.begin(), std::ranges::find_if(nodes, [&](NodeId id) { return StartsBackward(graph, id); })};
}

std::string RecomputePolicyOf(const Node& node) {
  return AttributeOr(node.attributes, kRecomputeAttribute, std::string());
}

const Node* MadeBy(const Graph& graph, ValueId value, Prim prim) {
  return value && ProducerOf(graph, value) == prim ? &graph.node(graph.value(value).producer) : nullptr;
}

ValueId RootOf(const Graph& graph, ValueId value) {
  for (Prim prim = ProducerOf(graph, value); prim == Prim::kView || KindOf(prim) == Kind::kReindexing;
       prim = ProducerOf(graph, value)) {
    value = graph.node(graph.value(value).producer).inputs[0];
  }
  return value;
}

bool StandsFor(const SideTable<ValueId, ValueId>& formulas, ValueId late, ValueId early) {
  while (late && late != early) late = formulas[late];
  return static_cast<bool>(late);
}

std::vector<NodeId> UsersOf(const Graph& graph, ValueId value) {
  std::vector<NodeId> users;
  graph.ForEachUse(value, [&](NodeId user, size_t) { users.push_back(user); });
  return users;
}

NodeId OnlyUserOf(const Graph& graph, ValueId value) {
  const Value& known = graph.value(value);
  return known.use_count == 1 && !known.is_result() ? UsersOf(graph, value)[0] : NodeId();
}

}  // namespace graphkiln::kernels
