#include "core/ir/load_stage.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ir/op_call.h"
#include "core/ir/order.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

size_t CountLoadUses(const Graph& graph, ValueId value) {
  size_t count = 0;
  graph.ForEachUse(value,
                   [&](NodeId user, size_t) { count += graph.node(user).stage == Stage::kLoad ? 1 : 0; });
  return count;
}

StatusOr<Tensor> EvaluateOrFail(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs) {
  std::optional<Tensor> result = Evaluate(graph, node, inputs);
  if (!result) return Invalid("{} has no defined result for its weights", Describe(graph, node));
  return *std::move(result);
}

Status RequireBytes(const Graph& graph, ValueId value) {
  const Tensor* tensor = graph.constant(value);
  if (tensor == nullptr || !tensor->weight) return OkStatus();
  return Invalid("the weight {} is only a reference here; compile the model that holds it",
                 Cite(graph.name(value)));
}

}  // namespace

bool IsNeededAtRun(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  return value.is_result() || value.use_count == 0 || CountLoadUses(graph, id) < value.use_count;
}

StatusOr<Tensor> LoadStage::Take(ValueId value) {
  std::vector<ValueId> wanted = {value};
  while (!wanted.empty()) {
    const ValueId next = wanted.back();
    GK_RETURN_IF_ERROR(RequireBytes(graph_, next));
    if (Find(next) != nullptr) {
      wanted.pop_back();
      continue;
    }
    const NodeId producer = graph_.value(next).producer;
    const size_t depth = wanted.size();
    for (const ValueId input : graph_.node(producer).inputs) {
      GK_RETURN_IF_ERROR(RequireBytes(graph_, input));
      if (input && Find(input) == nullptr) wanted.push_back(input);
    }
    if (wanted.size() == depth) GK_RETURN_IF_ERROR(Compute(producer));
  }
  Tensor tensor = *Find(value);
  NoteUse(value);
  return tensor;
}

const Tensor* LoadStage::Find(ValueId value) const {
  const auto found = computed_.find(value);
  return found == computed_.end() ? graph_.constant(value) : &found->second.tensor;
}

Status LoadStage::Compute(NodeId id) {
  const Node& node = graph_.node(id);
  std::vector<const Tensor*> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(Find(input));
  GK_ASSIGN_OR_RETURN(Tensor result, EvaluateOrFail(graph_, id, inputs));
  for (const ValueId input : node.inputs) NoteUse(input);
  const ValueId output = node.outputs[0];
  computed_[output] = {std::move(result),
                       CountLoadUses(graph_, output) + (IsNeededAtRun(graph_, output) ? 1 : 0)};
  return OkStatus();
}

void LoadStage::NoteUse(ValueId value) {
  if (!value) return;
  Find(value)->bytes.ReleasePages();
  const auto found = computed_.find(value);
  if (found != computed_.end() && --found->second.uses_left == 0) computed_.erase(found);
}

Status FoldLoadStage(Graph& graph, int64_t largest_bytes) {
  for (const NodeId id : AllNodes(graph)) {
    const Node& node = graph.node(id);
    const auto at_hand = [&](ValueId input) {
      return !input || (graph.constant(input) != nullptr && !graph.constant(input)->weight);
    };
    if (node.stage != Stage::kLoad || graph.op(id).def == nullptr ||
        !std::ranges::all_of(node.inputs, at_hand) || graph.type(node.outputs[0]).byte_size() > largest_bytes)
      continue;
    GK_ASSIGN_OR_RETURN(Tensor result, EvaluateOrFail(graph, id, {}));
    const ValueList inputs = node.inputs;
    const ValueId output = node.outputs[0];
    graph.EraseNode(id);
    graph.AddConstant(node.region, output, std::move(result));
    for (const ValueId input : inputs) {
      if (graph.constant(input) == nullptr) continue;
      graph.constant(input)->bytes.ReleasePages();
      if (!graph.value(input).is_used()) graph.EraseConstant(input);
    }
  }
  return SortNodes(graph);
}

}  // namespace graphkiln
