#include "core/plan/checker.h"

#include "core/formats/execution_order.h"
#include "core/ir/search.h"
#include "core/plan/planner.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

Graph GraphToPlan() {
  return GraphOf(R"(g(c, x) -> y {
    const w = f32[1] weight(0)
    load k: f32[1] = Neg(w)
    a = Mul(x, k)
    dead = Abs(x)
    e = acme::Send(x)
    f = acme::Receive()
    y = If(c) <then_branch=region t() -> p { p = Neg(a) }, else_branch=region e() -> a {}>
  })");
}

// One letter for each step: the node's output. A capital runs on a second stream.
std::string Verdict(std::string_view letters) {
  const Graph graph = GraphToPlan();
  Plan plan;
  for (const char letter : letters) {
    for (const NodeId node : AllNodes(graph)) {
      if (graph.name(graph.node(node).outputs[0])[0] == std::tolower(letter))
        plan.steps.push_back({node, letter < 'a' ? 1U : 0U});
    }
  }
  return ErrorOf(CheckPlan(graph, plan));
}

TEST(Checker, AcceptsEveryValidOrder) {
  EXPECT_EQ(Verdict("aefyp"), "");
  EXPECT_EQ(Verdict("eDaypf"), "");
}

TEST(Checker, RefusesBrokenPlans) {
  EXPECT_THAT(Verdict("efypa"), HasSubstr(R"(before "a" is ready)"));
  EXPECT_THAT(Verdict("Aefyp"), HasSubstr("on its stream"));
  EXPECT_THAT(Verdict("aaefyp"), HasSubstr("runs twice"));
  EXPECT_THAT(Verdict("kaefyp"), HasSubstr("load stage"));
  EXPECT_THAT(Verdict("aef"), HasSubstr(R"("y" is not computed)"));
  EXPECT_THAT(Verdict("aeyfp"), HasSubstr(R"("p" is not computed)"));
  EXPECT_THAT(Verdict("aefypdp"), HasSubstr("outside its region"));
  for (const char* letters : {"afeyp", "aeyp", "aeFyp"})
    EXPECT_THAT(Verdict(letters), HasSubstr("has effects")) << letters;
  EXPECT_THAT(ErrorOf(CheckPlan(GraphToPlan(), {{{NodeId(99)}}})), HasSubstr("does not have"));
}

TEST(Planner, TheOrderPrintsWithStreamsAndGraphIds) {
  const Graph graph = GraphToPlan();
  EXPECT_EQ(
      FormatExecutionOrder(graph, Unwrap(MakePlan(graph))),
      "================== execution order ==================\n"
      "execution_order size: 5\n"
      "0:\n\ta = Mul(x, k)\n\t0\n\t0\n"
      "1:\n\te = acme::Send(x)\n\t0\n\t0\n"
      "2:\n\tf = acme::Receive()\n\t0\n\t0\n"
      "3:\n\ty = If(c) <then_branch=region t() -> p {...}, else_branch=region e() -> a {...}>\n\t0\n\t0\n"
      "4:\n\tp = Neg(a)\n\t0\n\t1\n"
      "================== execution order ==================\n");
}

}  // namespace
}  // namespace graphkiln
