#pragma once

#include <set>

#include "core/plan/plan.h"

namespace graphkiln {

// On the node that starts the backward pass, which stands for what the caller may write meanwhile. It lists
// the inputs that a write would make the backward pass fail on, so they are as good as unwritten.
inline constexpr std::string_view kGuardedAttribute = "graphkiln.guarded";

inline std::set<int64_t> GuardedInputsOf(const Graph& graph, NodeId id) {
  if (!Has(graph.traits(id), kStartsBackward)) return {};
  const auto listed = AttributeOr(graph.node(id).attributes, kGuardedAttribute, std::vector<int64_t>());
  return {listed.begin(), listed.end()};
}

}  // namespace graphkiln
