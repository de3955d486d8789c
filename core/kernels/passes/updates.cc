#include "core/kernels/passes/updates.h"

#include "core/kernels/aten/call.h"
#include "core/kernels/ir/strided.h"

namespace graphkiln::kernels {
namespace {

// Each axis steps past all that the narrower ones reach.
bool HasDistinctElements(const Strided& tensor) {
  if (tensor.IsDense()) return true;
  const Axes order = tensor.Order();
  Dim span = 1;
  for (size_t place = order.size(); place-- > 0;) {
    const Dim& size = tensor.shape[order[place]];
    const Dim& stride = tensor.strides[order[place]];
    if (size.Is(1)) continue;
    if (stride.Is(0) || (stride - span).constant().value_or(-1) < 0) return false;
    span = span + stride * (size - 1);
  }
  return true;
}

}  // namespace

InputUpdates::InputUpdates(const Graph& graph, const std::set<std::string>& updated_inputs) : graph_(graph) {
  const Region& main = graph.region(kMainRegion);
  if (updated_inputs.empty() ||
      std::ranges::any_of(main.nodes, [&](NodeId id) { return StartsBackward(graph, id); }))
    return;
  for (const ValueId input : main.params) {
    if (updated_inputs.contains(std::string(graph.name(input)))) under_[input] = input;
  }
  const auto is_copy_into_input = [&](NodeId id) {
    const Node& node = graph.node(id);
    return graph.op(id).domain == kAtenDomain && graph.op(id).name == "copy_" && node.inputs.size() == 2 &&
           node.inputs[0] && node.inputs[1] && graph.value(node.inputs[0]).is_param &&
           node.outputs.size() == 1 && node.outputs[0];
  };
  const auto is_view = [&](NodeId id) {
    const Traits traits = graph.traits(id);
    return !HasEffects(traits) && Has(traits, kView) && Has(traits, kOnlyFirstInput);
  };
  size_t end = main.nodes.size();
  while (end > 0 && (is_copy_into_input(main.nodes[end - 1]) || is_view(main.nodes[end - 1]))) --end;
  while (end < main.nodes.size() && is_view(main.nodes[end])) ++end;
  for (size_t place = 0; place < end; ++place) Note(main.nodes[place], place + 1);
  for (const NodeId id : std::span(main.nodes).subspan(end)) {
    if (IsUpdate(id)) final_copies_.push_back(id);
  }
}

void InputUpdates::Note(NodeId id, size_t place) {
  const Node& node = graph_.node(id);
  const Traits traits = graph_.traits(id);
  if (!Has(traits, kView) && !Has(traits, kWritesInput)) return;
  if (!Has(traits, kOnlyFirstInput) || Has(traits, kCollective)) {
    for (const ValueId input : node.inputs) {
      if (IsTracked(input)) inputs_[under_[input]].has_escaped = true;
    }
    return;
  }
  if (!IsTracked(node.input(0))) return;
  const ValueId input = under_[node.inputs[0]];
  if (Has(traits, kWritesInput)) inputs_[input].last_early_write = place;
  for (const ValueId output : node.outputs) {
    if (!output) continue;
    under_[output] = input;
    places_[output] = place;
  }
}

bool InputUpdates::IsSettled(ValueId value) const {
  return IsTracked(value) && places_[value] >= inputs_[under_[value]].last_early_write;
}

bool InputUpdates::IsUpdate(NodeId id) const {
  const Traits traits = graph_.traits(id);
  return Has(traits, kWritesInput) && Has(traits, kOnlyFirstInput) && !Has(traits, kRandom) &&
         IsTracked(graph_.node(id).input(0));
}

void HoistViews(Graph& graph, const InputUpdates& updates) {
  if (updates.final_copies().empty()) return;
  std::vector<NodeId> order = graph.region(kMainRegion).nodes;
  const std::span<NodeId> tail(std::ranges::find(order, updates.final_copies().front()), order.end());
  SideTable<NodeId, bool> stays;
  for (const NodeId id : tail) {
    const bool follows = std::ranges::any_of(graph.node(id).inputs, [&](ValueId input) {
      return input && graph.value(input).producer && stays[graph.value(input).producer];
    });
    stays[id] = follows || HasEffects(graph.traits(id));
  }
  std::ranges::stable_partition(tail, [&](NodeId id) { return !stays[id]; });
  graph.Reorder(kMainRegion, std::move(order));
}

bool CanStoreInto(const Graph& graph, ValueId value, ValueId input) {
  const Type& given = graph.type(value);
  const Type& wanted = graph.type(input);
  return IsKnownTensor(given) && IsKnownTensor(wanted) && IsStorable(wanted.dtype) &&
         given.dtype == wanted.dtype && given.device == wanted.device &&
         ProvablyEqual(*given.shape, *wanted.shape) && HasDistinctElements(Strided::Whole(graph, input));
}

}  // namespace graphkiln::kernels
