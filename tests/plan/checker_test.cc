#include "core/plan/checker.h"

#include "core/ir/search.h"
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
Plan PlanOf(const Graph& graph, std::string_view letters, std::vector<Wait> waits = {}) {
  Plan plan{.waits = std::move(waits)};
  for (const char letter : letters) {
    for (const NodeId node : AllNodes(graph)) {
      if (graph.name(graph.node(node).outputs[0])[0] == std::tolower(letter))
        plan.steps.push_back({node, letter < 'a' ? 1U : 0U});
    }
  }
  return plan;
}

std::string Verdict(std::string_view letters, std::vector<Wait> waits = {},
                    const Graph& graph = GraphToPlan()) {
  return ErrorOf(CheckPlan(graph, PlanOf(graph, letters, std::move(waits))));
}

TEST(Checker, AcceptsEveryValidOrder) {
  EXPECT_EQ(Verdict("aefyp"), "");
  EXPECT_EQ(Verdict("eDaypf"), "");
  EXPECT_EQ(Verdict("aaaefyp"), "");
  EXPECT_EQ(Verdict("AeFayp", {{2, 1}}), "");
  EXPECT_EQ(Verdict("AeFyp", {{2, 1}, {3, 2}}), "");
}

TEST(Checker, RefusesBrokenPlans) {
  EXPECT_THAT(Verdict("efypa"), HasSubstr(R"(before "a" is ready)"));
  EXPECT_THAT(Verdict("Aefyp"), HasSubstr("on its stream"));
  EXPECT_THAT(Verdict("aeefyp"), HasSubstr("runs too often"));
  EXPECT_THAT(Verdict("aefyP"), HasSubstr("its owner's stream"));
  EXPECT_THAT(Verdict("aefyp", {{1, 2}}), HasSubstr("no earlier step"));
  EXPECT_THAT(Verdict("aefyp", {{2, 1}, {1, 0}}), HasSubstr("a wait is out of order"));
  EXPECT_THAT(Verdict("kaefyp"), HasSubstr("load stage"));
  EXPECT_THAT(Verdict("aef"), HasSubstr(R"("y" is not computed)"));
  EXPECT_THAT(Verdict("aeyfp"), HasSubstr(R"("p" is not computed)"));
  EXPECT_THAT(Verdict("aefypdp"), HasSubstr("outside its region"));
  for (const char* letters : {"afeyp", "aeyp", "aeFyp"})
    EXPECT_THAT(Verdict(letters), HasSubstr("has effects")) << letters;
  EXPECT_THAT(ErrorOf(CheckPlan(GraphToPlan(), {{{NodeId(99)}}})), HasSubstr("does not have"));
}

TEST(Checker, ReadsStayOnTheirSideOfAWrite) {
  const Graph graph = GraphOf(R"(g(x) -> (b, a) {
    m = Neg(x)
    v = Flatten(m)
    b = Exp(v)
    w = acme::Bump(m) @traits(writes_input)
    a = Abs(v)
  })");
  EXPECT_EQ(Verdict("mvBwa", {{2, 1}, {3, 2}}, graph), "");
  for (const char* letters : {"mvwba", "mvbaw", "mvbwab"})
    EXPECT_THAT(Verdict(letters, {}, graph), HasSubstr("reads and writes")) << letters;
  EXPECT_THAT(Verdict("mvBwa", {{2, 1}}, graph), HasSubstr("reads and writes"));
  EXPECT_THAT(Verdict("mvbwmva", {}, graph), HasSubstr("is written"));
}

class MemoryRules : public testing::Test {
 protected:
  // The offsets are those of a, b, c and d.
  std::string Judge(
      std::string_view letters, std::array<int64_t, 4> offsets, std::vector<Wait> waits = {},
      const std::function<void(Plan&)>& spoil = [](Plan&) {}) const {
    Plan plan = PlanOf(graph_, letters, std::move(waits));
    plan.summary = {.peak_bytes = 384, .arena_bytes = 512};
    for (uint32_t step = 0; step < letters.size(); ++step) {
      const size_t value = std::tolower(letters[step]) - 'a';
      if (value < offsets.size()) plan.placements.push_back({step, 0, offsets.at(value), 128});
    }
    spoil(plan);
    return ErrorOf(CheckPlan(graph_, plan));
  }

 private:
  Graph graph_ = GraphOf(R"(g(x: f32[32]) -> y {
    a: f32[32] = Neg(x)
    v: f32[32] = acme::Reversed(a) @traits(pure, view)
    b: f32[32] = Exp(v)
    c: f32[32] = Exp(b)
    d: f32[32] = Softmax(x)
    y: f32[32] = Add(c, d)
  })");
};

TEST_F(MemoryRules, MemoryIsSharedOnlyAfterItsLastUse) {
  EXPECT_EQ(Judge("avbcdy", {0, 128, 128, 0}), "");
  EXPECT_THAT(Judge("avbcdy", {0, 0, 128, 0}), HasSubstr(R"("b" is put where "a")"));
  EXPECT_THAT(Judge("avbcdy", {0, 128, 192, 0}), HasSubstr(R"("c" is put where "b")"));
  EXPECT_THAT(Judge("avbcdy", {0, 128, 128, 192}), HasSubstr(R"("d" is put where "c")"));
}

TEST_F(MemoryRules, AnotherStreamMustBeKnownToBeDone) {
  EXPECT_EQ(Judge("avbcDy", {0, 128, 128, 256}, {{5, 4}}), "");
  EXPECT_EQ(Judge("avbcDy", {0, 128, 128, 0}, {{4, 2}, {5, 4}}), "");
  EXPECT_THAT(Judge("avbcDy", {0, 128, 128, 0}, {{4, 1}, {5, 4}}), HasSubstr(R"("d" is put where "a")"));
}

TEST_F(MemoryRules, PlacesAndFiguresMustBeRight) {
  const auto after = [&](void (*spoil)(Plan&)) { return Judge("avbcdy", {0, 128, 128, 0}, {}, spoil); };
  EXPECT_THAT(after([](Plan& plan) { plan.placements.pop_back(); }), HasSubstr("has no place"));
  EXPECT_THAT(after([](Plan& plan) { --plan.placements[0].bytes; }), HasSubstr("has no place"));
  EXPECT_THAT(after([](Plan& plan) { plan.placements.push_back({5, 0, 256, 128}); }),
              HasSubstr("no intermediate"));
  EXPECT_THAT(after([](Plan& plan) { plan.terms.alignment = 256; }), HasSubstr("not aligned"));
  EXPECT_THAT(after([](Plan& plan) { plan.terms.alignment = 0; }), HasSubstr("out of range"));
  EXPECT_THAT(after([](Plan& plan) { plan.summary.arena_bytes = 255; }), HasSubstr("outside the arena"));
  EXPECT_THAT(after([](Plan& plan) { --plan.summary.peak_bytes; }), HasSubstr("its peak is 384"));
  EXPECT_THAT(after([](Plan& plan) { plan.summary.peak_lower_bound_bytes = 385; }), HasSubstr("lower bound"));
}

}  // namespace
}  // namespace graphkiln
