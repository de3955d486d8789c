#include "core/ir/builder.h"
#include "core/ir/order.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

TEST(Builder, EmitInfersTypesAndNamesNodes) {
  Graph graph(StandardOps());
  Builder b(graph);
  const ValueId x = b.Input("x", {DType::kF32, Dims{Dim::Symbol("n"), 3}});
  const ValueId first = b.Emit("Transpose", {x});
  const ValueId second = b.Emit("Transpose", {first});
  b.Output(b.Emit("MatMul", {second, first}, {}, "gram"));
  ASSERT_EQ(ErrorOf(b.status()), "");
  EXPECT_EQ(PrintText(graph), R"(version 1
""(x: f32[n,3]) -> gram {
  Transpose: f32[3,n] = Transpose(x) @name(Transpose)
  Transpose_1: f32[n,3] = Transpose(Transpose) @name(Transpose_1)
  gram: f32[n,n] = MatMul(Transpose_1, Transpose) @name(gram)
}
)");
}

TEST(Builder, OpTakesTheCallersTypes) {
  Graph graph(StandardOps());
  Builder b(graph);
  const ValueList parts = b.Op("acme::Sort", {b.Input("x", {})}, {{DType::kF32}, {DType::kI64, Dims{4}}});
  EXPECT_EQ(ErrorOf(b.status()), "");
  EXPECT_EQ(ErrorOf(Verify(graph)), "");
  EXPECT_EQ(PrintNode(graph, graph.value(parts[1]).producer),
            "Sort: f32, Sort_1: i64[4] = acme::Sort(x) @name(Sort)");
}

TEST(Builder, KeepsTheFirstError) {
  Graph graph(StandardOps());
  Builder b(graph);
  const ValueId x = b.Input("x", {DType::kF32, Dims{2}});
  b.Emit("Add", {b.Emit("Softmax", {x}, {{"axis", int64_t{4}}})});
  EXPECT_EQ(ErrorOf(b.status()), R"(Softmax node "Softmax": axis 4 is out of range for rank 1)");

  Builder other(graph);
  other.Emit("acme::Sort", {x});
  EXPECT_THAT(ErrorOf(other.status()), HasSubstr("its type must be stated"));
}

TEST(Builder, AvoidsTheNamesOfOtherNodes) {
  Graph graph(StandardOps());
  graph.names().Store("Relu");
  Builder b(graph);
  EXPECT_EQ(graph.name(b.Emit("Relu", {b.Input("x", {})})), "Relu_1");
}

TEST(Order, SortsAndLeavesOutTheDead) {
  const Graph graph = GraphOf(R"(g(x) -> y {
    y = Add(b, a)
    dead = Neg(a)
    a = Relu(x)
    b = Tanh(x)
    effect = acme::Print(x)
  })");
  EXPECT_THAT(NamesOf(graph, Unwrap(TopologicalOrder(graph))), ElementsAre("b", "a", "y", "effect"));
}

TEST(Order, WhatABodyReadsComesBeforeItsOwner) {
  const Graph graph = GraphOf(R"(g(c, x) -> y {
    y = If(c) <then_branch=region t() -> p { dead = Abs(x)  p = Neg(late) }, else_branch=region e() -> later {}>
    late = Relu(x)
    later = Tanh(x)
  })");
  EXPECT_THAT(NamesOf(graph, Unwrap(TopologicalOrder(graph))), ElementsAre("later", "late", "y", "p"));
}

TEST(Order, ACycleIsListedInOrderWithItsSize) {
  EXPECT_EQ(Refusal("g(x) -> y { y = Relu(a)  a = Add(x, c)  b = Neg(a)  c = Abs(b) }"),
            R"(the graph has a cycle of 3 nodes: "a" -> "b" -> "c" -> "a")");
  EXPECT_EQ(Refusal("g(x) -> x { a = Neg(a) @name(self) }"),
            R"(the graph has a cycle of 1 node: "self" -> "self")");
  EXPECT_THAT(Refusal("g(c) -> y { y = If(c) <then_branch=region t() -> p { p = Neg(z) }>  z = Abs(y) }"),
              HasSubstr("cycle of 2 nodes"));
}

TEST(Order, DepthNeedsNoStack) {
  constexpr size_t kLength = 100'000;
  Graph graph(StandardOps());
  std::vector<ValueId> values;
  for (size_t i = 0; i <= kLength; ++i) values.push_back(graph.AddValue(graph.names().Fresh("v")));
  graph.AddParam(kMainRegion, values.back());
  graph.AddResult(kMainRegion, values.front());
  for (size_t i = 0; i < kLength; ++i) {
    graph.AddNode(kMainRegion,
                  {.op = graph.InternOp("", "Neg"), .inputs = {values[i + 1]}, .outputs = {values[i]}});
  }
  const std::vector<NodeId> order = Unwrap(TopologicalOrder(graph));
  EXPECT_EQ(order.size(), kLength);
  EXPECT_EQ(order.front(), NodeId(kLength - 1));

  graph.SetInputs(order.front(), {values.front()});
  EXPECT_THAT(ErrorOf(TopologicalOrder(graph)),
              testing::AllOf(HasSubstr("cycle of 100000 nodes"), HasSubstr("(99900 more)")));
}

TEST(Verifier, NamesWhatIsWrong) {
  EXPECT_EQ(Refusal("g(x) -> y { y = Add(x) }"),
            R"(Add node that gives "y" has 1 input, but the op takes 2)");
  EXPECT_THAT(Refusal("g(x) -> y { y, z = Relu(x) }"), HasSubstr("has 2 outputs, but the op takes 1"));
  EXPECT_THAT(Refusal("g(x) -> y { y = Add(_, x) }"), HasSubstr("leaves out input 0"));
  EXPECT_THAT(Refusal("opset 9 g(x) -> y { y = Slice(x, x, x) }"),
              HasSubstr("has 3 inputs, but the op takes 1"));
  EXPECT_THAT(Refusal("g(x) -> y { y = Elu(x) <alpha=1.0, alpha=2.0> }"),
              HasSubstr(R"("alpha" is given twice)"));
  EXPECT_THAT(Refusal("g(x: f32[-2]) -> x {}"), HasSubstr("negative dimension"));
  EXPECT_THAT(Refusal("g(x: i64[2]{1}) -> x {}"), HasSubstr("do not fit its shape"));
  EXPECT_THAT(Refusal("g(x: f32[2]) -> y { load y: f32[2] = Neg(x) }"), HasSubstr("load stage"));
  EXPECT_THAT(Refusal("g(c) -> y { y = Neg(p)  z = If(c) <then_branch=region t() -> p { p = Neg(c) }> }"),
              HasSubstr(R"(its input "p" is not defined before it)"));
  EXPECT_THAT(Refusal("g(c) -> p { z = If(c) <then_branch=region t() -> p { p = Neg(c) }>  p = Abs(c) }"),
              HasSubstr(R"("p" is defined twice)"));
}

TEST(Verifier, SeesAReaderOfAnErasedNode) {
  Graph graph = GraphOf("g(x) -> y { a = Relu(x)  y = Neg(a) }");
  graph.EraseNode(FindNodes(graph, "Relu")[0]);
  ASSERT_EQ(ErrorOf(SortNodes(graph)), "");
  EXPECT_THAT(ErrorOf(Verify(graph)), HasSubstr(R"(its input "a" is not defined)"));
}

TEST(Verifier, NestingHasALimit) {
  const auto nested = [](int depth) {
    std::string text = "g(x) -> x {";
    for (int i = 0; i < depth; ++i) text += "acme::Wrap() <body=region b() -> x {";
    for (int i = 0; i < depth; ++i) text += "}>";
    return text + "}";
  };
  EXPECT_EQ(Refusal(nested(kMaxRegionDepth)), "");
  EXPECT_THAT(Refusal(nested(kMaxRegionDepth + 1)), HasSubstr("limit of 24"));
  EXPECT_THAT(Refusal(nested(100'000)), HasSubstr("limit of 24"));
}

}  // namespace
}  // namespace graphkiln
