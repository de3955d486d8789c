#include "core/passes/rewriting/payoff.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "core/ir/verifier.h"

namespace graphkiln {
namespace {

// By then a rewrite has long paid for itself.
constexpr int kMostFreedNodes = 1024;

void CountNode(const Graph& graph, NodeId id, Tally& tally) {
  ++tally.nodes;
  if (Has(graph.traits(id), kCostly)) ++tally.costly_nodes;
}

Tally TallyFreed(const Graph& graph, std::span<const Replacement> replacements) {
  absl::flat_hash_map<ValueId, int64_t> lost_uses;
  absl::flat_hash_set<NodeId> dead;
  std::vector<NodeId> worklist;
  for (const auto& [old_value, new_value] : replacements) {
    --lost_uses[new_value];  // It gets the old one's readers.
    if (const NodeId producer = graph.value(old_value).producer; dead.insert(producer).second)
      worklist.push_back(producer);
  }
  const auto is_unread = [&](ValueId value) {
    return !value || (!graph.value(value).is_result() &&
                      std::cmp_equal(lost_uses[value], graph.value(value).use_count));
  };
  Tally freed;
  while (!worklist.empty() && freed.nodes < kMostFreedNodes) {
    const NodeId id = worklist.back();
    worklist.pop_back();
    CountNode(graph, id, freed);
    for (const ValueId input : graph.node(id).inputs) {
      if (!input) continue;
      ++lost_uses[input];
      const NodeId producer = graph.value(input).producer;
      if (IsKnownAtLoad(graph, input)) {
        freed.bytes += BytesFreed(graph, input, lost_uses[input]);
      } else if (producer && is_unread(input) && Rewriter::GoesWhenUnread(graph, producer) &&
                 std::ranges::all_of(graph.node(producer).outputs, is_unread) &&
                 dead.insert(producer).second) {
        worklist.push_back(producer);
      }
    }
  }
  return freed;
}

}  // namespace

Payoff PayoffOf(const Graph& graph, const Rewriter& rewriter, std::span<const Replacement> replacements,
                std::span<const NodeId> new_nodes, ValueId first_new_value) {
  Payoff payoff{.freed = TallyFreed(graph, replacements)};
  absl::flat_hash_set<ValueId> stored;
  const auto note_read = [&](ValueId value) {
    if (value && value.index() >= first_new_value.index() && IsKnownAtLoad(graph, value) &&
        stored.insert(value).second)
      payoff.added.bytes += StoredBytes(graph.type(value));
  };
  for (const NodeId id : new_nodes) {
    if (graph.node(id).erased || graph.node(id).stage == Stage::kLoad) continue;
    CountNode(graph, id, payoff.added);
    std::ranges::for_each(graph.node(id).inputs, note_read);
  }
  for (const auto& [old_value, new_value] : replacements) {
    note_read(new_value);
    if (rewriter.NeedsIdentity({old_value, new_value}, first_new_value)) ++payoff.added.nodes;
  }
  return payoff;
}

}  // namespace graphkiln
