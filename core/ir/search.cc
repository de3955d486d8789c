#include "core/ir/search.h"

#include <charconv>

#include <absl/strings/ascii.h>

namespace graphkiln {
namespace {

void AppendNodes(const Graph& graph, RegionId region, Nesting nesting, std::vector<NodeId>& nodes) {
  const bool lists_erased = graph.region(region).lists_erased_nodes;  // Otherwise no node need be read.
  for (const NodeId id : graph.region(region).nodes) {
    if (lists_erased && graph.node(id).erased) continue;
    if (nesting == Nesting::kOwnerFirst) nodes.push_back(id);
    if (graph.has_bodies()) {
      for (const RegionId body : RegionsOf(graph.node(id))) AppendNodes(graph, body, nesting, nodes);
    }
    if (nesting == Nesting::kBodyFirst) nodes.push_back(id);
  }
}

}  // namespace

std::vector<NodeId> AllNodes(const Graph& graph, Nesting nesting) {
  std::vector<NodeId> nodes;
  nodes.reserve(graph.region(kMainRegion).nodes.size());
  AppendNodes(graph, kMainRegion, nesting, nodes);
  return nodes;
}

std::vector<RegionId> AllRegions(const Graph& graph) {
  std::vector<RegionId> regions = {kMainRegion};
  if (!graph.has_bodies()) return regions;
  for (const NodeId id : AllNodes(graph)) {
    for (const RegionId body : RegionsOf(graph.node(id))) regions.push_back(body);
  }
  return regions;
}

std::vector<ValueId> ValuesOf(const Graph& graph, RegionId id) {
  const Region& region = graph.region(id);
  std::vector<ValueId> values = region.params;
  values.insert(values.end(), region.constants.begin(), region.constants.end());
  for (const NodeId node : region.nodes) {
    for (const ValueId output : graph.node(node).outputs) {
      if (output) values.push_back(output);
    }
  }
  return values;
}

bool HasOp(const Graph& graph, NodeId node, std::string_view op) {
  return graph.op(node).name == op || graph.op(node).qualified_name() == op;
}

std::vector<NodeId> FindNodes(const Graph& graph, std::string_view op) {
  std::vector<NodeId> nodes = AllNodes(graph);
  std::erase_if(nodes, [&](NodeId id) { return !HasOp(graph, id, op); });
  return nodes;
}

bool IsUpdatedInPlace(const Graph& graph, ValueId value) {
  bool is_updated = false;
  graph.ForEachUse(value, [&](NodeId user, size_t position) {
    const OpDef* def = graph.op(user).def;
    is_updated |= def != nullptr && def->updated.contains(position) && graph.node(user).outputs.size() > 1;
  });
  return is_updated;
}

std::string_view LayerName(std::string_view scope) {
  const auto is_separator = [](char c) { return c == '.' || c == '/'; };
  for (size_t start = 0; start < scope.size(); ++start) {
    if (!absl::ascii_isdigit(scope[start]) || (start > 0 && !is_separator(scope[start - 1]))) continue;
    int index = 0;
    const char* const last = scope.data() + scope.size();
    const auto [end, error] = std::from_chars(scope.data() + start, last, index);
    if (error != std::errc()) continue;
    if (end == last || is_separator(*end) || (*end == '-' && scope.substr(0, start).ends_with("CellList/")))
      return scope.substr(0, end - scope.data());
  }
  return {};
}

std::optional<int> LayerIndex(std::string_view scope) {
  const std::string_view layer = LayerName(scope);
  if (layer.empty()) return std::nullopt;
  return std::stoi(std::string(layer.substr(layer.find_last_of("./") + 1)));
}

OpCounts CountOps(const Graph& graph) {
  SideTable<OpId, size_t> counts;
  std::vector<NodeId> first_of_each;
  for (const NodeId id : AllNodes(graph)) {
    const Node& node = graph.node(id);
    if (node.stage == Stage::kRun && counts[node.op]++ == 0) first_of_each.push_back(id);
  }
  OpCounts named;
  for (const NodeId id : first_of_each) named[graph.op(id).qualified_name()] += counts[graph.node(id).op];
  return named;
}

}  // namespace graphkiln
