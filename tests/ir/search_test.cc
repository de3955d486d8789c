#include "core/ir/search.h"

#include "core/ir/node_filter.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

Graph GraphToSearch() {
  return GraphOf(R"(g(c, x) -> y {
    const w = f32[1]{2}
    load k: f32[1] = Neg(w)
    a = Relu(x) @name(first) @scope(layers.0.mlp)
    b = acme::Relu(a) @scope(layers.1.attention)
    y = If(c) <then_branch=region t() -> p { p = Relu(b) @scope(layers.1.mlp) }, else_branch=region e() -> k {}>
  })");
}

TEST(Search, FindsOpsInRegionsToo) {
  const Graph graph = GraphToSearch();
  EXPECT_THAT(NamesOf(graph, FindNodes(graph, "Relu")), ElementsAre("a", "b", "p"));
  EXPECT_THAT(NamesOf(graph, FindNodes(graph, "acme::Relu")), ElementsAre("b"));
  EXPECT_EQ(CountOps(graph), (OpCounts{{"If", 1}, {"Relu", 2}, {"acme::Relu", 1}}));
}

TEST(Search, LayerIndexReadsEachFrameworksScopes) {
  EXPECT_EQ(LayerIndex("Default/network/blocks-CellList/3-TransformerLayer/attention"), 3);
  EXPECT_EQ(LayerIndex("Default/blocks-CellList/3-/attention"), 3);
  EXPECT_EQ(LayerIndex("model.layers.3"), 3);
  EXPECT_EQ(LayerIndex("/encoder/layer.3/attention"), 3);
  EXPECT_EQ(LayerIndex("transformer.h.11.mlp.0"), 11);
  EXPECT_EQ(LayerIndex("/layer4/layer4.2/conv1"), 2);
  for (const char* scope : {"", "fc1", "/conv/3x3", "v1.5b", "a/2-b", "layers.99999999999999"}) {
    EXPECT_EQ(LayerIndex(scope), std::nullopt) << scope;
  }
}

TEST(NodeFilter, AllCriteriaMustHold) {
  const Graph graph = GraphToSearch();
  const auto pick = [&](NodeCriteria criteria) {
    const NodeFilter filter = Unwrap(NodeFilter::Create(std::move(criteria)));
    std::vector<NodeId> nodes = AllNodes(graph);
    std::erase_if(nodes, [&](NodeId node) { return !filter.Matches(graph, node); });
    return NamesOf(graph, nodes);
  };
  EXPECT_THAT(pick({.layer = 1}), ElementsAre("b", "p"));
  EXPECT_THAT(pick({.name_pattern = "mlp$"}), ElementsAre("a", "p"));
  EXPECT_THAT(pick({.name_pattern = "^fir|^y$"}), ElementsAre("a", "y"));
  EXPECT_THAT(pick({.ops = {"If", "Relu"}, .name_pattern = "mlp", .layer = 0}), ElementsAre("a"));
  EXPECT_THAT(ErrorOf(NodeFilter::Create({.name_pattern = "("})), HasSubstr("is not valid"));
}

}  // namespace
}  // namespace graphkiln
