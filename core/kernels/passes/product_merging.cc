// Products of one matrix with several weights become one product with the weights side by side. The library
// then packs that matrix once, and has longer rows to work on.
#include "core/kernels/ir/expr.h"
#include "core/kernels/passes/passes.h"
#include "core/plan/costs.h"

namespace graphkiln::kernels {
namespace {

// Joining the weights is a copy in every step. It pays from this many rows on, and only for narrow weights.
constexpr double kLeastRowsToMerge = 256;
constexpr double kWidestToMerge = 512;

bool IsWeight(const Graph& graph, ValueId value) {
  const Value& root = graph.value(RootOf(graph, value));
  return root.is_param || IsSnapshot(graph, root.producer);
}

bool IsLayer(const Graph& graph, NodeId id) {
  if (PrimOf(graph, id) != Prim::kProduct) return false;
  const Node& node = graph.node(id);
  const Dims& shape = ShapeOf(graph, node.outputs[0]);
  return shape.size() == 2 && graph.Estimate(shape[0]) >= kLeastRowsToMerge && shape[1].constant() &&
         graph.Estimate(shape[1]) <= kWidestToMerge &&
         std::ranges::all_of(std::span(node.inputs).subspan(1),
                             [&](ValueId input) { return IsWeight(graph, input); });
}

void MergeLayers(ExprBuilder& builder, std::span<const NodeId> layers) {
  Graph& graph = builder.graph();
  const auto joined = [&](size_t input, int64_t axis) {
    std::vector<Expr> parts;
    for (const NodeId layer : layers) parts.emplace_back(builder, graph.node(layer).inputs[input]);
    return LibraryConcat(parts, axis);
  };
  const Expr source(builder, graph.node(layers[0]).inputs[0]);
  const Expr weights = joined(1, 1);
  ValueList inputs = {source.value, weights.value};
  if (graph.node(layers[0]).inputs.size() == 3) inputs.push_back(joined(2, 0).value);
  int64_t operations = 0;
  for (const NodeId layer : layers)
    operations = std::min(operations + planning::OperationsOf(graph.node(layer)), kMaxValueBytes);
  const Expr merged =
      builder.Make(Prim::kProduct, inputs, source.dtype(), {source.shape()[0], weights.shape()[1]},
                   {{std::string(kOperationsAttribute), operations}});
  int64_t start = 0;
  for (const NodeId layer : layers) {
    const ValueId output = graph.node(layer).outputs[0];
    const Dim width = ShapeOf(graph, output)[1];
    graph.RedirectUses(output, Slice(merged, 1, start, width).value);
    graph.EraseNode(layer);
    start += *width.constant();
  }
}

}  // namespace

StatusOr<bool> MergeProducts(Graph& graph, LoweringContext& context) {
  // By the shared matrix, whether there is a bias, and the recompute policy.
  using Family = std::tuple<ValueId, size_t, std::string>;
  const auto family_of = [&](NodeId id) {
    return Family(graph.node(id).inputs[0], graph.node(id).inputs.size(), RecomputePolicyOf(graph.node(id)));
  };
  absl::flat_hash_map<Family, std::vector<NodeId>> families;
  for (const NodeId id : ForwardNodesOf(graph)) {
    if (IsLayer(graph, id)) families[family_of(id)].push_back(id);
  }
  std::vector<std::vector<NodeId>> groups(1);
  SideTable<NodeId, size_t> group_led_by;
  for (auto& [family, layers] : families) {
    if (layers.size() < 2) continue;
    group_led_by[layers[0]] = groups.size();
    groups.push_back(std::move(layers));
  }
  Editor editor(graph, context);
  ExprBuilder builder(editor);
  return editor.Sweep([&](NodeId id) {
    if (group_led_by[id] > 0) MergeLayers(builder, groups[group_led_by[id]]);
  });
}

}  // namespace graphkiln::kernels
