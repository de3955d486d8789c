#include "core/passes/shared_memory.h"

#include <utility>

#include "core/ir/search.h"

namespace graphkiln {

SharedMemory::SharedMemory(const Graph& graph, std::span<const NodeId> nodes) {
  if (nodes.empty()) return;
  for (const RegionId id : AllRegions(graph)) {
    const Region& region = graph.region(id);
    for (const ValueId param : region.params) roles_[param] |= kHeld;
    for (const ValueId constant : region.constants) roles_[constant] |= kHeld;
    for (const ValueId result : region.results) roles_[result] |= kReturned;
  }
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    if (node.stage == Stage::kLoad) roles_[Find(node.outputs[0])] |= kHeld;
    if (Has(graph.traits(id), kView) || Has(graph.traits(id), kWritesInput)) JoinAliases(graph, id);
  }
}

void SharedMemory::JoinAliases(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const Traits traits = graph.traits(id);
  ValueId first;
  const auto join = [&](ValueId value) {
    if (!value) return;
    if (!first) first = value;
    Join(first, value);
  };
  for (const ValueId input : node.inputs) {
    // A size that a view takes as a setting would otherwise tie all the views of a graph together.
    const bool is_size = first && input && !Has(traits, kWritesInput) && graph.type(input).elements;
    if (!is_size) join(input);
    if (Has(traits, kOnlyFirstInput) && first) break;
  }
  for (const ValueId output : node.outputs) join(output);
  if (first && Has(traits, kWritesInput))
    roles_[Find(first)] |= Has(traits, kStartsBackward) ? kWritten : kWritten | kWrittenByOp;
}

void SharedMemory::Join(ValueId a, ValueId b) {
  const ValueId root = Find(a);
  const ValueId other = Find(b);
  if (root == other) return;
  const uint8_t roles = RolesOf(other);
  roles_[root] |= roles;
  parents_[other] = root;
}

ValueId SharedMemory::Find(ValueId value) const {
  const auto parent = [&](ValueId child) { return std::as_const(parents_)[child]; };
  ValueId root = value;
  while (parent(root)) root = parent(root);
  while (value != root) value = std::exchange(parents_[value], root);
  return root;
}

}  // namespace graphkiln
