#include "core/ir/verifier.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

Status CheckCount(std::string_view noun, size_t count, Arity arity) {
  if (arity.least <= count && count <= arity.most) return OkStatus();
  std::string expected = std::to_string(arity.least);
  if (arity.most != arity.least)
    expected += arity.most == kMany ? " or more" : fmt::format(" to {}", arity.most);
  return Invalid("has {} {}{}, but the op takes {}", count, noun, count == 1 ? "" : "s", expected);
}

bool HasUnknownSize(const Argument& argument) {
  if (const auto* items = argument.as<Argument::List>()) return std::ranges::any_of(*items, HasUnknownSize);
  return argument.as<Dim>() != nullptr && !argument.as<Dim>()->known();
}

Status CheckAttributes(const Attributes& attributes, bool is_onnx) {
  absl::InlinedVector<std::string_view, 8> names;
  for (const Attribute& attribute : attributes) {
    names.push_back(attribute.name);
    if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) {
      if (const auto fault = FindFault(*tensor))
        return Invalid("attribute {}: {}", Cite(attribute.name), *fault);
    }
    const auto* argument = std::get_if<Argument>(&attribute.value);
    if (argument != nullptr && is_onnx) {
      return Invalid(
          "attribute {} mixes kinds of values, or is of a kind that ONNX lacks; write 1.0 for a float",
          Cite(attribute.name));
    }
    if (argument != nullptr && HasUnknownSize(*argument))
      return Invalid("attribute {} has a size that is unknown", Cite(attribute.name));
  }
  std::ranges::sort(names);
  const auto* const twice = std::ranges::adjacent_find(names);
  return twice == names.end() ? OkStatus() : Invalid("attribute {} is given twice", Cite(*twice));
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph)
      : graph_(graph), name_taken_(graph.names().size()), values_(graph.value_capacity()) {}

  Status CheckRegion(RegionId id, int depth) {
    GK_RETURN_IF_ERROR(VerifyDepth(depth));
    const Region& region = graph_.region(id);
    const std::vector<ValueId> own = ValuesOf(graph_, id);
    for (const ValueId param : region.params) values_[param].visible = true;
    for (const ValueId constant : region.constants) values_[constant].visible = true;
    for (const ValueId value : own) GK_RETURN_IF_ERROR(CheckDefinition(value, id));

    for (const NodeId node : region.nodes) GK_RETURN_IF_ERROR(CheckNode(node, id, depth));
    for (const ValueId result : region.results) {
      if (!values_[result].visible) return Invalid("the output {} is not defined", Cite(graph_.name(result)));
    }

    for (const ValueId value : own) {
      if (values_[value].uses != graph_.value(value).use_count) {
        return Invalid("the use list of {} is out of date", Cite(graph_.name(value)));
      }
      values_[value].visible = false;
      name_taken_[graph_.value(value).name] = false;
    }
    return OkStatus();
  }

 private:
  struct Seen {
    uint32_t uses = 0;
    bool visible = false;
  };

  Status CheckDefinition(ValueId id, RegionId region) {
    const Value& value = graph_.value(id);
    if (!value.name) return Invalid("a value has no name");
    const int ways = (value.is_param ? 1 : 0) + (value.producer ? 1 : 0) + (value.constant ? 1 : 0);
    if (ways != 1 || value.region != region || std::exchange(name_taken_[value.name], true)) {
      return Invalid("the value {} is defined twice", Cite(graph_.name(id)));
    }
    std::optional<std::string> fault;
    if (const Tensor* tensor = graph_.constant(id)) {
      fault = graph_.type(id) == tensor->type() ? FindFault(*tensor) : "its type is not its tensor's";
    } else if (!std::exchange(type_checked_[value.type], true)) {
      fault = FindFault(graph_.type(id));
    }
    return fault ? Invalid("the value {}: {}", Cite(graph_.name(id)), *fault) : OkStatus();
  }

  Status CheckNode(NodeId id, RegionId region, int depth) {
    const Node& node = graph_.node(id);
    if (const Status status = CheckOwnParts(id, region); !status.ok())
      return At(Describe(graph_, id), status);
    GK_RETURN_IF_ERROR(VerifyArity(graph_, id));
    for (const RegionId body : RegionsOf(node)) {
      if (graph_.region(body).owner != id)
        return Invalid("{} has another node's region", Describe(graph_, id));
      GK_RETURN_IF_ERROR(CheckRegion(body, depth + 1));
    }
    for (const ValueId output : node.outputs) {
      if (output) values_[output].visible = true;
    }
    return OkStatus();
  }

  Status CheckOwnParts(NodeId id, RegionId region) {
    const Node& node = graph_.node(id);
    if (node.erased || node.region != region)
      return Invalid("it is listed in a region that does not have it");
    if (graph_.op(id).name.empty()) return Invalid("it has no op");
    for (const ValueId input : node.inputs) {
      if (!input) continue;
      if (!values_[input].visible)
        return Invalid("its input {} is not defined before it", Cite(graph_.name(input)));
      ++values_[input].uses;
    }
    if (node.stage == Stage::kLoad && !CanRunAtLoad(id))
      return Invalid("it cannot be computed at the load stage");
    return CheckAttributes(node.attributes, graph_.op(id).domain == kOnnxDomain);
  }

  bool CanRunAtLoad(NodeId id) const {
    const Node& node = graph_.node(id);
    const OpDef* def = graph_.op(id).def;
    const bool is_computable = def != nullptr
                                   ? def->evaluate != nullptr
                                   : Has(node.stated_traits, kFoldable) && !HasEffects(node.stated_traits);
    return is_computable && node.outputs.size() == 1 && node.outputs[0] &&
           graph_.type(node.outputs[0]).static_shape() && graph_.type(node.outputs[0]).byte_size() &&
           std::ranges::all_of(node.inputs,
                               [&](ValueId input) { return !input || IsKnownAtLoad(graph_, input); });
  }

  const Graph& graph_;
  SideTable<Name, bool> name_taken_;
  SideTable<TypeId, bool> type_checked_;
  SideTable<ValueId, Seen> values_;
};

}  // namespace

Status Verify(const Graph& graph) { return Verifier(graph).CheckRegion(kMainRegion, 0); }

Status VerifyArity(const Graph& graph, NodeId id) {
  const OpDef* def = graph.op(id).def;
  if (def == nullptr) return OkStatus();
  const Node& node = graph.node(id);
  Status status = CheckCount("input", node.inputs.size(), def->inputs);
  status.Update(CheckCount("output", node.outputs.size(), def->outputs));
  for (size_t i = 0; i < def->inputs.least && status.ok(); ++i) {
    if (!node.inputs[i] && !def->omissible.contains(i))
      status = Invalid("leaves out input {}, which is required", i);
  }
  return status.ok() ? status : Invalid("{} {}", Describe(graph, id), Message(status));
}

Status VerifyDepth(int depth) {
  return depth <= kMaxRegionDepth ? OkStatus()
                                  : Invalid("regions nest deeper than the limit of {}", kMaxRegionDepth);
}

bool IsKnownAtLoad(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  return value.constant || (value.producer && graph.node(value.producer).stage == Stage::kLoad);
}

}  // namespace graphkiln
