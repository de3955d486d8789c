#include <absl/strings/str_replace.h>

#include "core/formats/dot.h"
#include "core/formats/stored.h"
#include "core/formats/wire.h"
#include "core/plan/planner.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

std::string Everything() { return ContentOf(SourcePath("tests/samples/v1/everything.ir")); }

TEST(Text, PrintsWhatItParsed) { EXPECT_EQ(PrintText(GraphOf(Everything())), Everything()); }

TEST(Text, ReadsFilesAsPeopleSaveThem) {
  const std::string saved = absl::StrReplaceAll(
      Everything(),
      {{"\n", " \t# note\r\n\r\n"}, {"  const ", "CONST "}, {"f32[", "F32 ["}, {"opset", "Opset"}});
  EXPECT_EQ(PrintText(GraphOf("\xEF\xBB\xBF# title\r\n" + saved)), Everything());
  EXPECT_THAT(Refusal(std::string("\xFF\xFEg\0(\0", 6)), HasSubstr("UTF-16"));
}

TEST(Text, ErrorsGiveThePlaceAndTheCause) {
  EXPECT_EQ(Refusal("g(x) -> y {\n  y = Relu(x;\n}"),
            R"-(line 2, column 13: expected "," or ")", found ";")-");
  EXPECT_EQ(Refusal("g(x) -> y {\n  x = Relu(x)\n}"), R"(line 2, column 4: the value "x" is defined twice)");
  EXPECT_EQ(Refusal("g(x) -> y { y = Relu(z) }"),
            R"(Relu node that gives "y" reads "z", which is not defined)");
  EXPECT_EQ(Refusal("g(x) -> y {}"), R"(the output "y" is not defined)");
  EXPECT_THAT(Refusal("g(x) -> x {"), HasSubstr("found the end of the text"));
  EXPECT_THAT(Refusal("g(x: float[2]) -> x {}"), HasSubstr("an element type such as f32"));
  EXPECT_THAT(Refusal("g() -> k { const k = f32[3]{1, 2} }"),
              HasSubstr("needs 12 bytes, but the tensor has 8"));
  EXPECT_THAT(Refusal("g() -> k { const k = u8[]{256} }"), HasSubstr("does not fit the type u8"));
  EXPECT_THAT(Refusal("g() -> () { A() <a=[1, 2.5]> }"), HasSubstr("mixes kinds"));
  EXPECT_THAT(Refusal("version 3 g() -> () {}"), HasSubstr("up to version 2"));
}

TEST(Stored, LoadsBackTheSameGraph) {
  const std::string bytes = Unwrap(StoreGraph(GraphOf(Everything())));
  EXPECT_EQ(PrintText(Unwrap(LoadGraph(bytes, StandardOps()))), Everything());
  EXPECT_THAT(ErrorOf(LoadGraph(bytes.substr(0, bytes.size() / 2), StandardOps())), HasSubstr("cut short"));
  EXPECT_THAT(ErrorOf(LoadRequest(bytes)), HasSubstr("holds a graph"));

  std::string newer = bytes;
  newer[newer.find("graphkiln") + 10] = kStoredVersion + 1;
  EXPECT_THAT(ErrorOf(LoadGraph(newer, StandardOps())), HasSubstr("format version 3"));
}

TEST(Stored, TheSampleOfVersion1OpensWhole) {
  EXPECT_EQ(
      PrintText(Unwrap(LoadGraph(ContentOf(SourcePath("tests/samples/v1/everything.dat")), StandardOps()))),
      Everything());
}

TEST(Wire, TheSizeOfAGraphCountsItsRegionsAndItsParts) {
  const std::string nested =
      EncodeGraph(GraphOf("g(x) -> y { y = A(x) <body=region b() -> z { z = B(x) C() }> }"));
  EXPECT_EQ(ErrorOf(CheckGraphSize({nested}, 3)), "");
  EXPECT_EQ(ErrorOf(CheckGraphSize({nested}, 2)), "the graph is over the limit of 2 nodes");
  const std::string wide =
      EncodeGraph(GraphOf("g(x) -> () { A(x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x) }"));
  EXPECT_THAT(ErrorOf(CheckGraphSize({wide}, 1)), HasSubstr("limit of 16 inputs"));
}

TEST(Dot, DrawsInOrderWithTypesAndHighlights) {
  Graph graph = GraphOf(R"(g(x: f32[n]) -> y {
    const w = f32[1] weight(0)
    y: f32[n] = Mul(a, w) @scope(layers.1)
    a: f32[n] = Relu(x) @name(act)
    dead = Neg(x)
  })");
  const NodeFilter layer = Unwrap(NodeFilter::Create({.layer = 1}));
  const std::string dot = ToDot(Unwrap(AsSubmitted(graph)), &layer);
  EXPECT_THAT(dot, HasSubstr(R"(
  in0 [shape=ellipse, fillcolor=lightblue, label="x\nf32[n]"];
  n0 [label="Relu\nact"];
  n1 [label="Mul\nw: f32[1]", fillcolor=gold];
  out0_0 [shape=ellipse, fillcolor=palegreen, label="y\nf32[n]"];
  in0 -> n0 [label=" f32[n]"];
  n0 -> n1 [label=" f32[n]"];
  n1 -> out0_0;
})"));
  EXPECT_THAT(ToDot(AsPlanned(graph, Unwrap(MakePlan(graph)))),
              HasSubstr(R"(n1 [label="Mul\nstep 1, stream 0\nw: f32[1]"];)"));
}

}  // namespace
}  // namespace graphkiln
