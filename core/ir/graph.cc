#include "core/ir/graph.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/base/text.h"

namespace graphkiln {
namespace {

constexpr TypeId kUnknownType{0};

}  // namespace

Graph::Graph(const OpRegistry& registry, Opsets opsets) : registry_(&registry), opsets_(std::move(opsets)) {
  AddRegion();
  InternType({});
}

int64_t Graph::opset(std::string_view domain) const {
  if (const auto found = opsets_.find(domain); found != opsets_.end()) return found->second;
  return domain == kOnnxDomain ? kDefaultOnnxOpset : 1;
}

const Tensor* Graph::constant(ValueId id) const {
  return id && values_[id].constant ? &tensors_[values_[id].constant] : nullptr;
}

Traits Graph::traits(NodeId id) const {
  const OpDef* def = op(id).def;
  return def != nullptr ? def->traits : nodes_[id].stated_traits;
}

RegionId Graph::parent(RegionId id) const {
  const NodeId owner = regions_[id].owner;
  return owner ? nodes_[owner].region : RegionId();
}

bool Graph::IsPositive(const Dim& size) const {
  if (size.IsAtLeast(1)) return true;
  const std::vector<std::string> factors = size.factors();
  return size.IsAtLeast(0) && !factors.empty() && std::ranges::all_of(factors, [&](const std::string& each) {
           return positive_factors_.contains(each);
         });
}

double Graph::Estimate(const Dim& size) const {
  constexpr int64_t kUsualSize = 64;
  if (size.constant() || !size.known()) return static_cast<double>(size.constant().value_or(kUsualSize));
  const auto estimate = [&](const Dim::Factor& factor) {
    if (factor.quotient)
      return Estimate(factor.quotient->dividend) / static_cast<double>(factor.quotient->divisor);
    const auto hint = size_hints_.find(factor.symbol());
    // At 0 or 1, the strides of different axes would look the same.
    return static_cast<double>(hint == size_hints_.end() ? kUsualSize : std::max<int64_t>(hint->second, 2));
  };
  double sum = 0;
  for (const auto& [factors, coefficient] : size.terms()) {
    auto term = static_cast<double>(coefficient);
    for (const Dim::Factor& factor : factors) term *= estimate(factor);
    sum += term;
  }
  return std::max(sum, 1.0);
}

void Graph::NotePositive(const Dim& size) {
  for (const std::string& factor : size.factors()) positive_factors_.insert(factor);
}

void Graph::SetOpset(std::string_view domain, int64_t version) {
  opsets_[std::string(domain)] = version;
  for (size_t index = 0; index < ops_.size(); ++index) {
    Op& op = ops_[OpId(index)];
    if (op.domain != domain) continue;
    op.version = version;
    op.def = registry_->Find(domain, op.name, version);
  }
}

OpId Graph::InternOp(std::string_view domain, std::string_view name) {
  if (const auto found = op_index_.find(std::pair(domain, name)); found != op_index_.end())
    return found->second;
  const int64_t version = opset(domain);
  const OpId id =
      ops_.Add({std::string(domain), std::string(name), version, registry_->Find(domain, name, version)});
  op_index_[{ops_[id].domain, ops_[id].name}] = id;
  return id;
}

TypeId Graph::InternType(const Type& type) {
  const auto [entry, is_new] = type_index_.try_emplace(type);
  if (is_new) entry->second = types_.Add(type);
  return entry->second;
}

RegionId Graph::AddRegion() { return regions_.Add({}); }

ValueId Graph::AddValue(Name name) { return values_.Add({.name = name, .type = kUnknownType}); }

void Graph::AddParam(RegionId region, ValueId value) {
  values_[value].region = region;
  values_[value].is_param = true;
  regions_[region].params.push_back(value);
}

void Graph::ClearParams(RegionId region) {
  for (const ValueId param : std::exchange(regions_[region].params, {})) values_[param].is_param = false;
}

void Graph::AddResult(RegionId region, ValueId value) {
  ++values_[value].result_count;
  regions_[region].results.push_back(value);
}

void Graph::ClearResults(RegionId region) {
  for (const ValueId result : std::exchange(regions_[region].results, {})) --values_[result].result_count;
}

void Graph::AddConstant(RegionId region, ValueId value, Tensor tensor) {
  SetType(value, tensor.type());
  values_[value].region = region;
  values_[value].constant = tensors_.Add(std::move(tensor));
  regions_[region].constants.push_back(value);
}

NodeId Graph::AddNode(RegionId region, Node node) {
  node.region = region;
  node.attributes.shrink_to_fit();
  const NodeId id = nodes_.Add(std::move(node));
  regions_[region].nodes.push_back(id);
  LinkInputs(id);
  for (size_t i = 0; i < nodes_[id].outputs.size(); ++i) Define(id, i, nodes_[id].outputs[i]);
  has_stated_traits_ |= nodes_[id].stated_traits != 0;
  for (const RegionId body : RegionsOf(nodes_[id])) regions_[body].owner = id;
  return id;
}

void Graph::CopyLabels(const Node& from, NodeId to) {
  Node& node = nodes_[to];
  std::tie(node.name, node.scope, node.source, node.origin) =
      std::tie(from.name, from.scope, from.source, from.origin);
}

void Graph::SetInputs(NodeId node, ValueList inputs) {
  UnlinkInputs(node);
  const bool needs_more_uses = inputs.size() > nodes_[node].inputs.size();
  nodes_[node].inputs = std::move(inputs);
  if (needs_more_uses) return LinkInputs(node);
  for (size_t i = 0; i < nodes_[node].inputs.size(); ++i) {
    if (const ValueId input = nodes_[node].inputs[i]) Link(UseId(nodes_[node].first_use.index() + i), input);
  }
}

void Graph::SetAttribute(NodeId node, std::string_view name, AttributeValue value) {
  Attributes& attributes = nodes_[node].attributes;
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  if (found == attributes.end()) {
    Attribute added{std::string(name), std::move(value)};  // `name` may be an attribute's.
    attributes.reserve(attributes.size() + 1);
    attributes.push_back(std::move(added));
  } else {
    found->value = std::move(value);
  }
}

void Graph::RemoveAttribute(NodeId node, std::string_view name) {
  std::erase_if(nodes_[node].attributes, [&](const Attribute& attribute) { return attribute.name == name; });
}

void Graph::RedirectUses(ValueId from, ValueId to) {
  UseId use = std::exchange(values_[from].first_use, {});
  values_[from].use_count = 0;
  while (use) {
    const UseId next = uses_[use].next;
    Node& user = nodes_[uses_[use].user];
    user.inputs[use.index() - user.first_use.index()] = to;
    Link(use, to);
    use = next;
  }
}

void Graph::MoveDefinition(ValueId from, ValueId to) {
  Define(std::exchange(values_[from].producer, {}), values_[from].position, to);
  RedirectUses(from, to);
}

void Graph::HoistContents(RegionId body) {
  const RegionId outer = parent(body);

  for (const ValueId constant : std::exchange(regions_[body].constants, {})) {
    values_[constant].region = outer;
    regions_[outer].constants.push_back(constant);
  }
  for (const NodeId id : std::exchange(regions_[body].nodes, {})) {
    nodes_[id].region = outer;
    regions_[outer].nodes.push_back(id);
    for (const ValueId output : nodes_[id].outputs) {
      if (output) values_[output].region = outer;
    }
  }
}

void Graph::EraseNode(NodeId id) {
  Node& node = nodes_[id];
  if (node.erased) return;
  for (const RegionId body : RegionsOf(node)) {
    for (const NodeId inner : regions_[body].nodes) EraseNode(inner);
    for (const ValueId result : regions_[body].results) --values_[result].result_count;
  }
  UnlinkInputs(id);
  for (const ValueId output : node.outputs) {
    if (output) values_[output].producer = {};
  }
  regions_[node.region].lists_erased_nodes = true;
  node = {.op = node.op, .erased = true, .region = node.region};
}

void Graph::EraseConstant(ValueId id) { tensors_[std::exchange(values_[id].constant, {})] = {}; }

void Graph::Reorder(RegionId region, std::vector<NodeId> nodes) {
  regions_[region].nodes = std::move(nodes);
  regions_[region].lists_erased_nodes = false;
  std::erase_if(regions_[region].constants, [&](ValueId id) { return !values_[id].constant; });
}

void Graph::Define(NodeId node, size_t position, ValueId value) {
  nodes_[node].outputs[position] = value;
  if (!value) return;
  values_[value].producer = node;
  values_[value].position = position;
  values_[value].region = nodes_[node].region;
}

void Graph::Link(UseId use, ValueId value) {
  const UseId next = std::exchange(values_[value].first_use, use);
  uses_[use].previous = {};
  uses_[use].next = next;
  if (next) uses_[next].previous = use;
  ++values_[value].use_count;
}

void Graph::LinkInputs(NodeId id) {
  nodes_[id].first_use = UseId(uses_.size());
  for (const ValueId input : nodes_[id].inputs) {
    const UseId use = uses_.Add({.user = id});
    if (input) Link(use, input);
  }
}

void Graph::UnlinkInputs(NodeId id) {
  const Node& node = nodes_[id];
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i]) continue;
    Value& value = values_[node.inputs[i]];
    const Use& use = uses_[UseId(node.first_use.index() + i)];
    (use.previous ? uses_[use.previous].next : value.first_use) = use.next;
    if (use.next) uses_[use.next].previous = use.previous;
    --value.use_count;
  }
}

std::vector<RegionId> RegionsOf(const Node& node) {
  std::vector<RegionId> regions;
  for (const Attribute& attribute : node.attributes) {
    if (const auto* bodies = std::get_if<std::vector<RegionId>>(&attribute.value)) {
      regions.insert(regions.end(), bodies->begin(), bodies->end());
    }
  }
  return regions;
}

std::string DescribeNode(std::string_view op, std::string_view name) {
  constexpr size_t kMaxOpBytes = 100;
  return Escape(Shorten(op, kMaxOpBytes)) + (name.empty() ? " node" : " node " + Cite(name));
}

std::string Describe(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  std::string text = DescribeNode(graph.op(id).qualified_name(), graph.text(node.name));
  for (const ValueId output : node.outputs) {
    if (output && !node.name) return text + " that gives " + Cite(graph.name(output));
  }
  return text;
}

}  // namespace graphkiln
