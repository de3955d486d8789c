#include "client/cpp/weight_vault.h"

#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ir/search.h"

namespace graphkiln::client {

// How the graph reads a value.
struct WeightVault::Reading {
  bool as_setting = false;
  bool in_computation = false;
  bool elementwise = false;
  bool as_matrix = false;
};

namespace {

using Reading = WeightVault::Reading;

constexpr size_t kMaxTravellingStringBytes = 1024;

// What is computed from constants and shapes alone.
SideTable<ValueId, bool> FindFixedValues(const Graph& graph, const std::vector<NodeId>& nodes) {
  SideTable<ValueId, bool> fixed(graph.value_capacity());
  for (const NodeId id : nodes) {
    const Node& node = graph.node(id);
    const OpDef* def = graph.op(id).def;
    if (def == nullptr || node.outputs.empty() || !node.outputs[0]) continue;
    bool& is_fixed = fixed[node.outputs[0]] = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      is_fixed &= !input || def->type_only.contains(i) || graph.constant(input) != nullptr || fixed[input];
    }
  }
  return fixed;
}

SideTable<ValueId, Reading> FindReadings(const Graph& graph) {
  SideTable<ValueId, Reading> readings(graph.value_capacity());
  std::vector<NodeId> readers_first = AllNodes(graph, Nesting::kBodyFirst);
  const SideTable<ValueId, bool> fixed = FindFixedValues(graph, readers_first);
  std::ranges::reverse(readers_first);
  for (const NodeId id : readers_first) {
    const Node& node = graph.node(id);
    const OpDef* def = graph.op(id).def;
    if (def == nullptr) continue;
    const bool computes = def->evaluate != nullptr;
    const bool makes_setting =
        computes && node.outputs[0] && fixed[node.outputs[0]] && readings[node.outputs[0]].as_setting;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i] || def->type_only.contains(i)) continue;
      Reading& reading = readings[node.inputs[i]];
      reading.as_setting |= def->settings.contains(i) || makes_setting;
      reading.in_computation |= computes;
      reading.as_matrix |= i == 1 && Has(def->traits, kCostly);
      reading.elementwise |= computes && Has(def->traits, kElementwise);
    }
  }
  return readings;
}

bool Travels(const Tensor& tensor, const Reading& reading) {
  if (tensor.weight || !IsComputable(tensor.dtype) || tensor.count() > kMaxListLength) return false;
  return tensor.dtype == DType::kI64 || tensor.dtype == DType::kBool || reading.as_setting ||
         (tensor.shape.empty() && reading.in_computation);
}

// A fact is stated only where a pass could use it: each one makes the request depend on the checkpoint.
Fill FactAbout(const Tensor& tensor, const Reading& reading) {
  return reading.elementwise ? FillOf(tensor) : Fill::kOther;
}

bool StartsUniformly(const Tensor& tensor) {
  constexpr size_t kLookedAt = 16384;
  const std::string_view start = tensor.bytes.view().substr(0, kLookedAt);
  return start.starts_with(
      start.substr(std::min<size_t>(std::max(BitWidth(tensor.dtype) / 8, 1), start.size())));
}

bool MayHoldWeights(const AttributeValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return text->size() > kMaxTravellingStringBytes;
  if (const auto* ints = std::get_if<std::vector<int64_t>>(&value)) return ints->size() > kMaxListLength;
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value))
    return texts->size() > kMaxListLength;
  return std::holds_alternative<std::vector<double>>(value);
}

// The tensor of a node that does nothing but give one.
std::optional<Tensor> LiteralOf(const Graph& graph, NodeId id) {
  const OpDef* def = graph.op(id).def;
  if (def == nullptr || def->evaluate == nullptr || !graph.node(id).inputs.empty()) return std::nullopt;
  return def->evaluate(OpCall(graph, id));
}

}  // namespace

WeightVault::WeightVault(Graph& graph, bool tells_ties) {
  if (tells_ties) ties_.emplace();
  const SideTable<ValueId, Reading> readings = FindReadings(graph);
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId value : graph.region(region).constants) {
      const Tensor& tensor = *graph.constant(value);
      if (!Travels(tensor, readings[value])) graph.SetTensor(value, Keep(tensor, tensor, readings[value]));
    }
  }
  for (const NodeId id : AllNodes(graph)) KeepAttributes(graph, id, readings);
}

void WeightVault::KeepAttributes(Graph& graph, NodeId id, const SideTable<ValueId, Reading>& readings) {
  const Node& node = graph.node(id);
  const OpDef* def = graph.op(id).def;
  const bool is_looked_into = def != nullptr && def->infer != nullptr;
  const std::optional<Tensor> literal = LiteralOf(graph, id);
  for (size_t i = 0; i < node.attributes.size(); ++i) {
    const AttributeValue& value = node.attributes[i].value;
    const auto* tensor = std::get_if<Tensor>(&value);
    if (literal) {
      const Reading& reading = readings[node.outputs[0]];
      if (!Travels(*literal, reading)) graph.SetAttribute(id, i, Keep(value, *literal, reading));
    } else if (tensor != nullptr) {
      if (!Travels(*tensor, {.as_setting = is_looked_into}))
        graph.SetAttribute(id, i, Keep(value, *tensor, {}));
    } else if (std::holds_alternative<OpaqueAttribute>(value) ||
               (MayHoldWeights(value) && !graph.op(id).IsOnnx("Upsample"))) {
      graph.SetAttribute(id, i, Keep(value));
    }
  }
}

Tensor WeightVault::Keep(AttributeValue original, const Tensor& tensor, const Reading& reading) {
  const Fill fill = FactAbout(tensor, reading);
  const bool may_be_tied =
      ties_ && std::holds_alternative<Tensor>(original) && (reading.as_matrix || !StartsUniformly(tensor));
  const size_t id = may_be_tied ? ties_->FirstEqual(tensor, entries_.size()) : entries_.size();
  tensor.bytes.ReleasePages();  // Those that finding a fact has read.
  if (id == entries_.size()) entries_.push_back({std::move(original), tensor});
  return {tensor.dtype, tensor.shape, {}, WeightRef{static_cast<uint32_t>(id), fill}};
}

OpaqueAttribute WeightVault::Keep(AttributeValue original) {
  entries_.push_back({std::move(original)});
  return {static_cast<uint32_t>(entries_.size() - 1)};
}

StatusOr<const WeightVault::Entry*> WeightVault::Find(const Tensor& reference) const {
  const uint32_t id = reference.weight->id;
  if (id < entries_.size() && entries_[id].tensor && entries_[id].tensor->type() == reference.type())
    return &entries_[id];
  return Internal("the compiled graph refers to a weight, number {}, that was never sent", id);
}

Status WeightVault::Restore(Graph& graph) const {
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId value : graph.region(region).constants) {
      if (!graph.constant(value)->weight) continue;
      GK_ASSIGN_OR_RETURN(const Entry* entry, Find(*graph.constant(value)));
      graph.SetTensor(value, *entry->tensor);
    }
  }
  for (const NodeId id : AllNodes(graph)) {
    const Attributes& attributes = graph.node(id).attributes;
    for (size_t i = 0; i < attributes.size(); ++i) {
      if (const auto* tensor = std::get_if<Tensor>(&attributes[i].value);
          tensor != nullptr && tensor->weight) {
        GK_ASSIGN_OR_RETURN(const Entry* entry, Find(*tensor));
        graph.SetAttribute(id, i, entry->original);
      } else if (const auto* opaque = std::get_if<OpaqueAttribute>(&attributes[i].value)) {
        if (opaque->id >= entries_.size())
          return Internal("{} has an attribute that was never sent", Describe(graph, id));
        graph.SetAttribute(id, i, entries_[opaque->id].original);
      }
    }
  }
  return OkStatus();
}

}  // namespace graphkiln::client
