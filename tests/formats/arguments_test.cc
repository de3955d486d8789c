// PyTorch's typed arguments in each format, and their migration from version 1.
#include "core/formats/stored.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

std::string CallOf(const std::string& node) {
  const Graph graph = GraphOf("g(x: f32[n]) -> y { y = " + node + " }");
  const std::string line = PrintNode(graph, graph.region(kMainRegion).nodes[0]);
  return line.substr(0, line.find(" @"));
}

TEST(Arguments, ReadBackFromBothFormats) {
  const std::string text = ContentOf(SourcePath("tests/samples/v2/arguments.ir"));
  EXPECT_EQ(PrintText(GraphOf(text)), text);
  EXPECT_EQ(PrintText(Unwrap(LoadGraph(Unwrap(StoreGraph(GraphOf(text))), StandardOps()))), text);
  EXPECT_EQ(
      PrintText(Unwrap(LoadGraph(ContentOf(SourcePath("tests/samples/v2/arguments.dat")), StandardOps()))),
      text);
}

TEST(Arguments, BadOnesAreNamed) {
  EXPECT_THAT(Refusal("g() -> () { a::f() <k=size(?)> }"), HasSubstr(R"("k" has a size that is unknown)"));
  EXPECT_THAT(Refusal("g() -> () { a::f() <k=[[[[[[[[[1]]]]]]]]]> }"), HasSubstr("limit of 8"));
  EXPECT_THAT(Refusal("g() -> () { a::f() <k=device(a.b)> }"), HasSubstr("a name such as"));
  EXPECT_THAT(Refusal("g(x) -> () { Relu(x) <k=true> }"), HasSubstr("a kind that ONNX lacks"));
}

TEST(Migration, ReprsBecomeTyped) {
  EXPECT_EQ(
      CallOf(
          R"(aten::f(x) <a="None", b="[True, False]", c="'tanh'", d="torch.bfloat16", e="cuda#1", f="cpu#0",
                   g="torch.channels_last", h="torch.strided", i="[None, %, -1]", j="[1.5, inf]", k="[]"> @traits(pure))"),
      R"(y = aten::f(x) <a=none, b=[true, false], c="tanh", d=dtype(bf16), e=device(cuda:1), f=device(cpu), )"
      "g=memory_format(channels_last), h=layout(strided), i=[none, %, -1], j=[1.5, inf], k=[]>");
  EXPECT_EQ(CallOf(R"(aten::f(x) <a="[\"it's, [\", 'b\\n']", b="'None'", c="1j", d="[1,"> @traits(pure))"),
            R"(y = aten::f(x) <a=["it's, [", "b\012"], b="None", c="1j", d="[1,">)");
}

TEST(Migration, SaysWhatVersionOneLeftToTheJob) {
  EXPECT_THAT(CallOf(R"(aten::f(x) <a="1j"> @traits(pure) @origin(1))"),
              HasSubstr("graphkiln.function=opaque(0)"));
  const auto results_of = [](const std::string& stated) {
    return PrintText(GraphOf("g(x) -> y, t { y = aten::f(x) @traits(pure)  t = python::start_backward(y) " +
                             stated + " @traits(starts_backward) }"));
  };
  EXPECT_THAT(results_of(""), HasSubstr("graphkiln.forward_results=1"));
  EXPECT_THAT(results_of("<graphkiln.forward_results=0>"), HasSubstr("graphkiln.forward_results=0"));
}

TEST(Migration, HappensOnceAndOnlyToWhatWasTraced) {
  const std::string once = PrintText(GraphOf(R"(g(x) -> z, y {
    y = aten::f(x) <a="'None'"> @traits(pure)  z = acme::g(y) <a="None"> @traits(pure)  mine::h(y) <a="None"> @origin(3) })"));
  EXPECT_THAT(once, testing::AllOf(testing::StartsWith("version 2\nopset \"aten\" 2"),
                                   HasSubstr(R"(f(x) <a="None">)"), HasSubstr(R"(g(y) <a="None">)"),
                                   HasSubstr("h(y) <a=none>")));
  EXPECT_EQ(PrintText(GraphOf(once)), once);
  // As in an ONNX model.
  EXPECT_EQ(CallOf(R"(aten::f(x) <a="None">)"), R"(y = aten::f(x) <a="None">)");
}

}  // namespace
}  // namespace graphkiln
