#include "core/passes/rewriter.h"

#include <algorithm>
#include <utility>

#include "core/ops/analysis/runtime_view.h"

namespace graphkiln {

Rewriter::Rewriter(Graph& graph, const PassContext& context)
    : graph_(graph),
      stop_(context.stop),
      nodes_(AllNodes(graph, Nesting::kBodyFirst)),
      memory_(graph, graph.has_stated_traits() ? nodes_ : std::span<const NodeId>()) {
  if (graph.has_stated_traits()) FreezeWrittenMemory();
  const SideTable<NodeId, bool> relied_on = FindNodesThatRuntimesRelyOn(graph, DeadBranches::kCount);
  for (const NodeId id : nodes_) {
    if (relied_on[id]) frozen_[id] |= RegionsOf(graph.node(id)).empty();
  }
}

// It matters when a node runs if it touches memory that another writes.
void Rewriter::FreezeWrittenMemory() {
  const auto is_written = [&](ValueId value) { return value && IsWritten(value); };
  for (const NodeId id : nodes_) {
    const Node& node = graph_.node(id);
    frozen_[id] =
        std::ranges::any_of(node.inputs, is_written) || std::ranges::any_of(node.outputs, is_written);
  }
}

NodeId Rewriter::Producer(ValueId value) const {
  const NodeId producer = value ? graph_.value(value).producer : NodeId();
  return producer && !frozen_[producer] ? producer : NodeId();
}

bool Rewriter::CanTakeOver(ValueId result, ValueId replacement) const {
  const Value& value = graph_.value(replacement);
  return Producer(replacement) && !value.is_result() && value.region == graph_.value(result).region &&
         Unify(graph_.type(replacement), graph_.type(result));
}

// A registered op gives values. The caller's own give memory, whose layout and sharing can be seen.
bool Rewriter::WouldShow(NodeId node, ValueId output, ValueId replacement) const {
  if (!HaveSameLayout(graph_.type(output), graph_.type(replacement)) || IsUpdatedInPlace(graph_, output))
    return true;
  if (graph_.op(node).def != nullptr) return false;
  const NodeId producer = graph_.value(replacement).producer;
  if (graph_.value(output).is_result() && producer && Has(graph_.traits(producer), kView)) return true;
  return !Has(graph_.traits(node), kRestrides) && memory_.IsReturned(output) &&
         memory_.OutlivesRun(replacement);
}

bool Rewriter::Replace(NodeId node, std::span<const ValueId> values) {
  const ValueList inputs = graph_.node(node).inputs;
  const ValueList outputs = graph_.node(node).outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!outputs[i]) continue;
    if (graph_.value(outputs[i]).is_result() && !CanTakeOver(outputs[i], values[i])) return false;
    if (WouldShow(node, outputs[i], values[i])) return false;
  }
  graph_.EraseNode(node);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!outputs[i]) continue;
    if (graph_.has_stated_traits()) memory_.Join(values[i], outputs[i]);
    if (graph_.value(outputs[i]).is_result()) {
      graph_.SetType(outputs[i], *Unify(graph_.type(values[i]), graph_.type(outputs[i])));
      graph_.MoveDefinition(values[i], outputs[i]);
    } else {
      graph_.RedirectUses(outputs[i], values[i]);
    }
  }
  DropUnused(inputs);
  return true;
}

void Rewriter::ReplaceWithConstant(NodeId node, Tensor tensor) {
  const ValueList inputs = graph_.node(node).inputs;
  const ValueId output = graph_.node(node).outputs[0];
  graph_.EraseNode(node);
  graph_.AddConstant(graph_.node(node).region, output, std::move(tensor));
  DropUnused(inputs);
}

bool Rewriter::NeedsIdentity(const Replacement& replacement, ValueId first_new_value) const {
  const auto& [old_value, new_value] = replacement;
  return graph_.value(old_value).is_result() && new_value.index() < first_new_value.index() &&
         !CanTakeOver(old_value, new_value);
}

// `old_value` is undefined, and takes the definition and the readers of `new_value`.
void Rewriter::Redefine(ValueId old_value, ValueId new_value) {
  if (const Tensor* tensor = graph_.constant(new_value)) {
    graph_.AddConstant(graph_.value(new_value).region, old_value, *tensor);
    graph_.RedirectUses(new_value, old_value);
    graph_.EraseConstant(new_value);
  } else {
    graph_.SetType(old_value, *Unify(graph_.type(old_value), graph_.type(new_value)));
    graph_.MoveDefinition(new_value, old_value);
  }
}

bool Rewriter::Replace(std::vector<Replacement> replacements, ValueId first_new_value) {
  const auto [first_old, first_new] = replacements.front();
  const NodeId root = graph_.value(first_old).producer;
  const auto is_new = [&](ValueId value) { return value.index() >= first_new_value.index(); };
  if (replacements.size() == 1 && !is_new(first_new)) {
    if (Replace(root, first_new)) return true;
    if (graph_.op(root).def == nullptr || !NeedsIdentity(replacements.front(), first_new_value)) return false;
  }
  // Runtimes have no Identity for elements that are packed within bytes.
  const auto lacks_identity = [&](const Replacement& each) {
    return BitWidth(graph_.type(each.old_value).dtype) % 8 != 0 && NeedsIdentity(each, first_new_value);
  };
  if (std::ranges::any_of(replacements, lacks_identity)) return false;
  const RegionId region = graph_.node(root).region;
  ValueList inputs;
  for (const Replacement& replacement : replacements) {
    if (const NodeId id = graph_.value(replacement.old_value).producer) {
      inputs.insert(inputs.end(), graph_.node(id).inputs.begin(), graph_.node(id).inputs.end());
      graph_.EraseNode(id);
    }
  }
  for (const auto [old_value, new_value] : replacements) {
    if (NeedsIdentity({old_value, new_value}, first_new_value)) {
      graph_.AddNode(
          region,
          {.op = graph_.InternOp(kOnnxDomain, "Identity"), .inputs = {new_value}, .outputs = {old_value}});
    } else if (is_new(new_value) || graph_.value(old_value).is_result()) {
      Redefine(old_value, new_value);
      for (Replacement& later : replacements) {
        if (later.new_value == new_value) later.new_value = old_value;
      }
    } else {
      graph_.RedirectUses(old_value, new_value);
    }
  }
  DropUnused(inputs);
  return true;
}

// A node with regions may hide effects, and one with very many outputs is costly to ask again and again.
bool Rewriter::GoesWhenUnread(const Graph& graph, NodeId node) {
  constexpr size_t kMostOutputs = 64;
  return !HasEffects(graph.traits(node)) && graph.node(node).outputs.size() <= kMostOutputs &&
         RegionsOf(graph.node(node)).empty();
}

// Every edit ends here.
void Rewriter::DropUnused(std::span<const ValueId> candidates) {
  changed_ = true;
  ValueList worklist(candidates.begin(), candidates.end());
  while (!worklist.empty()) {
    const ValueId id = worklist.back();
    worklist.pop_back();
    if (!id || graph_.value(id).is_used()) continue;
    if (graph_.constant(id) != nullptr) graph_.EraseConstant(id);
    const NodeId producer = graph_.value(id).producer;
    if (!producer || !GoesWhenUnread(graph_, producer)) continue;
    const Node& node = graph_.node(producer);
    if (std::ranges::any_of(node.outputs,
                            [&](ValueId output) { return output && graph_.value(output).is_used(); }))
      continue;
    worklist.insert(worklist.end(), node.inputs.begin(), node.inputs.end());
    graph_.EraseNode(producer);
  }
}

}  // namespace graphkiln
