#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/typed_graph.h"
#include "client/cpp/model_file.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/executable/printer.h"
#include "core/executable/seal.h"
#include "core/formats/stored.h"
#include "core/formats/text.h"
#include "core/ir/search.h"

namespace graphkiln::cli {
namespace {

struct Tally {
  OpCounts ops;
  size_t total = 0;

  void Add(const Graph& graph, NodeId node) {
    ++ops[graph.op(node).qualified_name()];
    ++total;
  }
};

// The nodes that meet the criteria, which with none are all.
struct Findings {
  std::vector<NodeId> nodes;
  Tally all;
  std::map<int, Tally> layers;
};

Findings Search(const Graph& graph, const NodeFilter& filter) {
  Findings found;
  for (const NodeId node : AllNodes(graph)) {
    if (!filter.Matches(graph, node)) continue;
    found.nodes.push_back(node);
    found.all.Add(graph, node);
    if (const std::optional<int> layer = LayerIndex(graph, node)) found.layers[*layer].Add(graph, node);
  }
  return found;
}

Json ValuesToJson(const Graph& graph, const std::vector<ValueId>& values) {
  Json json = Json::array();
  for (const ValueId value : values)
    json.push_back({{"name", graph.name(value)}, {"type", ToString(AsDeclared(graph.type(value)))}});
  return json;
}

Json ToJson(const Graph& graph, const Findings& found, bool with_nodes) {
  const Region& main = graph.region(kMainRegion);
  Json json = {{"name", graph.text(main.name)},
               {"opsets", graph.opsets()},
               {"inputs", ValuesToJson(graph, main.params)},
               {"outputs", ValuesToJson(graph, main.results)},
               {"node_count", found.all.total},
               {"ops", found.all.ops},
               {"layers", Json::array()}};
  for (const auto& [layer, tally] : found.layers)
    json["layers"].push_back({{"layer", layer}, {"node_count", tally.total}, {"ops", tally.ops}});
  if (!with_nodes) return json;
  Json& nodes = json["nodes"] = Json::array();
  for (const NodeId node : found.nodes) {
    const std::optional<int> layer = LayerIndex(graph, node);
    nodes.push_back({{"op", graph.op(node).qualified_name()},
                     {"name", graph.text(graph.node(node).name)},
                     {"scope", graph.text(graph.node(node).scope)},
                     {"layer", layer ? Json(*layer) : Json()},
                     {"text", PrintNode(graph, node)}});
  }
  return json;
}

void PrintSummary(const Graph& graph, const Findings& found) {
  const Region& main = graph.region(kMainRegion);
  std::vector<Row> facts = {{"graph", Escape(graph.text(main.name))}};
  for (const auto& [domain, version] : graph.opsets())
    facts.push_back({"opset", domain.empty() ? "ai.onnx" : Escape(domain), std::to_string(version)});
  for (const ValueId input : main.params)
    facts.push_back({"input", Escape(graph.name(input)), ToString(AsDeclared(graph.type(input)))});
  for (const ValueId output : main.results)
    facts.push_back({"output", Escape(graph.name(output)), ToString(AsDeclared(graph.type(output)))});
  facts.push_back({"layers", std::to_string(found.layers.size())});
  PrintTable("<<<", facts);

  std::vector<Row> rows = {{}, {"op", "count"}};
  for (const auto& [op, count] : found.all.ops) rows.push_back({Escape(op), std::to_string(count)});
  rows.push_back({"total", std::to_string(found.all.total)});
  PrintTable("<>", rows);
}

void PrintLayers(const Findings& found) {
  std::vector<Row> rows = {{"layer", "nodes", "ops"}};
  for (const auto& [layer, tally] : found.layers) {
    std::vector<std::string> ops;
    for (const auto& [op, count] : tally.ops) ops.push_back(fmt::format("{} {}", Escape(op), count));
    rows.push_back(
        {std::to_string(layer), std::to_string(tally.total), fmt::format("{}", fmt::join(ops, ", "))});
  }
  PrintTable(">><", rows);
}

Status InspectExecutable(const InspectCommand& command, std::string_view bytes) {
  if (command.json || command.layers || !command.criteria.empty())
    return Invalid("it holds an executable, which is only printed whole; leave out the options");
  GK_ASSIGN_OR_RETURN(const v1::Executable loaded, executable::LoadFile(bytes));
  fmt::print("{}", executable::Print(loaded));
  return OkStatus();
}

}  // namespace

Status Run(const InspectCommand& command) {
  if (std::error_code ignored;
      std::filesystem::is_regular_file(command.input, ignored)) {  // A pipe is read only once.
    GK_ASSIGN_OR_RETURN(const Bytes content, AtFile(command.input, Bytes::MapFile(command.input)));
    if (IsStoredExecutable(content.view()))
      return AtFile(command.input, InspectExecutable(command, content.view()));
  }
  GK_ASSIGN_OR_RETURN(const NodeFilter filter, NodeFilter::Create(command.criteria));
  GK_ASSIGN_OR_RETURN(client::Model model, client::ReadModel(command.input));
  const Graph graph = WithTypes(std::move(model.graph), command.input);
  const Findings found = Search(graph, filter);
  if (command.text) {
    fmt::print("{}", PrintText(graph));
  } else if (command.json) {
    PrintJson(ToJson(graph, found, !command.criteria.empty()));
  } else if (command.layers) {
    PrintLayers(found);
  } else if (command.criteria.empty()) {
    PrintSummary(graph, found);
  } else {
    for (const NodeId node : found.nodes) fmt::print("{}\n", PrintNode(graph, node));
    fmt::print("nodes found: {}\n", found.nodes.size());
  }
  return OkStatus();
}

}  // namespace graphkiln::cli
