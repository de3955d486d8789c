#include "core/plan/planner.h"

#include "core/formats/execution_order.h"
#include "core/plan/checker.h"
#include "tests/plan/programs.h"

namespace graphkiln::programs {
namespace {

Plan Checked(Graph& graph, const PlanOptions& options = {}) {
  Plan plan = Unwrap(MakePlan(graph, options));
  EXPECT_EQ(ErrorOf(CheckPlan(graph, plan)), "");
  return plan;
}

Plan Checked(Graph&& graph, const PlanOptions& options = {}) {
  Graph kept = std::move(graph);
  return Checked(kept, options);
}

bool MustPrecede(const Program& program, size_t earlier, size_t later) {
  const Instruction& a = program.ops[earlier];
  const Instruction& b = program.ops[later];
  const auto writes_what_is_touched = [&](const Instruction& writer, const Instruction& other) {
    return writer.kind == Kind::kWrite && std::ranges::any_of(other.inputs, [&](size_t input) {
             return program.owner(input) == writer.owner;
           });
  };
  return std::ranges::count(b.inputs, earlier + 1) > 0 || (a.has_effects() && b.has_effects()) ||
         writes_what_is_touched(a, b) || writes_what_is_touched(b, a);
}

// Over every valid order of the ops that are not in `done`.
int64_t LeastPeak(const Program& program, uint32_t done, std::map<uint32_t, int64_t>& known) {
  const size_t count = program.ops.size();
  if (done + 1 == 1U << count) return 0;
  if (known.contains(done)) return known[done];
  const auto is_done = [&](size_t op) { return (done >> op & 1U) != 0; };
  std::set<size_t> needed;
  for (const size_t result : program.results) needed.insert(program.owner(result));
  for (size_t op = 0; op < count; ++op) {
    for (const size_t input : is_done(op) ? std::vector<size_t>() : program.ops[op].inputs)
      needed.insert(program.owner(input));
  }
  size_t held = 0;
  for (const size_t value : needed) held += value > 0 && is_done(value - 1) ? program.cells(value) : 0;
  int64_t least = INT64_MAX;
  for (size_t op = 0; op < count; ++op) {
    bool is_ready = !is_done(op);
    for (size_t earlier = 0; earlier < op; ++earlier)
      is_ready = is_ready && (is_done(earlier) || !MustPrecede(program, earlier, op));
    if (!is_ready) continue;
    const auto height =
        static_cast<int64_t>(4 * (held + (program.ops[op].owner == op + 1 ? program.ops[op].cells : 0)));
    least = std::min(least, std::max(height, LeastPeak(program, done | 1U << op, known)));
  }
  return known[done] = least;
}

TEST(Planner, SmallGraphsGetTheBestOrderThereIs) {
  int improved = 0;
  for (uint32_t seed = 0; seed < 150; ++seed) {
    const Program program = RandomProgram(seed, 3 + seed % 13);
    const PlanSummary summary = Checked(ToGraph(program)).summary;
    std::map<uint32_t, int64_t> known;
    ASSERT_EQ(summary.peak_bytes, LeastPeak(program, 0, known)) << seed;
    ASSERT_EQ(summary.peak_lower_bound_bytes, summary.peak_bytes) << seed;
    improved += summary.peak_bytes < summary.submitted_peak_bytes ? 1 : 0;
  }
  EXPECT_GT(improved, 30);
}

TEST(Planner, TheLowerBoundHoldsWithoutASearch) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    Graph graph = ToGraph(RandomProgram(seed, 12));
    const PlanSummary kept = Checked(graph, {.keeps_order = true}).summary;
    ASSERT_EQ(kept.peak_bytes, kept.submitted_peak_bytes) << seed;
    ASSERT_LE(kept.peak_lower_bound_bytes, Checked(graph).summary.peak_bytes) << seed;
  }
}

TEST(Planner, APlanComputesTheSameUnderAnyTimingOfItsStreams) {
  size_t waits = 0;
  for (uint32_t seed = 0; seed < 120; ++seed) {
    const Program program = RandomProgram(seed, 10 + seed % 50);
    const Plan plan = Checked(ToGraph(program), {.terms = {.alignment = 4}, .streams = 1 + seed % 4});
    ASSERT_LE(plan.summary.peak_bytes, plan.summary.submitted_peak_bytes) << seed;
    for (uint32_t timing = 0; timing < 3; ++timing)
      ASSERT_EQ(Machine(program, plan).Run(timing), RunPlainly(program)) << seed;
    waits += plan.waits.size();
  }
  EXPECT_GT(waits, 200);
}

TEST(Planner, NoWaitCanGo) {
  for (uint32_t seed = 0; seed < 30; ++seed) {
    Graph graph = ToGraph(RandomProgram(seed, 40));
    const Plan plan = Checked(graph, {.streams = 4});
    for (ptrdiff_t i = 0; i < std::ssize(plan.waits); ++i) {
      Plan hasty = plan;
      hasty.waits.erase(hasty.waits.begin() + i);
      ASSERT_THAT(ErrorOf(CheckPlan(graph, hasty)),
                  testing::ContainsRegex("is ready|out of order|reads and writes"))
          << seed;
    }
  }
}

int64_t SmallestBudget(Graph& graph) {
  const std::string error = ErrorOf(MakePlan(graph, {.memory_budget = 0}));
  return std::stoll(error.substr(error.find("needs ") + 6));
}

TEST(Planner, RecomputationChangesNoResultAndTheSmallestBudgetWorks) {
  int64_t recomputed = 0;
  for (uint32_t seed = 0; seed < 100; ++seed) {
    const Program program = RandomProgram(seed, 30, true);
    Graph graph = ToGraph(program);
    const int64_t budget = SmallestBudget(graph);
    const Plan plan =
        Checked(graph, {.terms = {.alignment = 4}, .streams = 1 + seed % 3, .memory_budget = budget});
    ASSERT_LE(plan.summary.peak_bytes, std::min(budget, plan.summary.submitted_peak_bytes)) << seed;
    ASSERT_EQ(Machine(program, plan).Run(seed), RunPlainly(program)) << seed;
    recomputed += plan.summary.recomputed_steps;
  }
  EXPECT_GT(recomputed, 20);
}

// Each layer is a costly op and a cheap one, and the backward pass reads both results. Values have 1 MB.
Graph Network(int layers, std::string_view policy = "none") {
  std::string text = "g(a0: f32[250000]) -> d0 {\n";
  for (int i = 1; i <= layers; ++i) {
    text += fmt::format(
        "z{0}: f32[250000] = t::Dense(a{1}) <\"graphkiln.operations\"=100000000> @traits(pure, costly)\n"
        "a{0}: f32[250000] = t::Act(z{0}) <\"graphkiln.recompute\"=\"{2}\"> @traits(pure)\n",
        i, i - 1, policy);
  }
  text += fmt::format("d{0}: f32[250000] = t::Loss(a{0}) @traits(starts_backward)\n", layers);
  for (int i = layers; i > 0; --i)
    text += fmt::format("d{1}: f32[250000] = t::Back(d{0}, z{0}, a{1}) @traits(pure, costly)\n", i, i - 1);
  return GraphOf(text + "}");
}

std::set<std::string> RecomputedOps(const Graph& graph, const Plan& plan) {
  std::set<uint32_t> seen;
  std::set<std::string> ops;
  for (const Step& step : plan.steps) {
    if (!seen.insert(step.node.index()).second) ops.insert(graph.op(step.node).name);
  }
  return ops;
}

TEST(Planner, ByDefaultOnlyWhatIsNearlyFreeIsRecomputed) {
  Graph graph = Network(16);
  const Plan plan = Checked(graph);
  EXPECT_THAT(RecomputedOps(graph, plan), ElementsAre("Act"));
  EXPECT_EQ(plan.summary.submitted_peak_bytes, 33'000'000);
  EXPECT_EQ(plan.summary.peak_bytes, 19'000'000);
  EXPECT_EQ(Checked(Network(16, "never")).summary.recomputed_steps, 0);
}

TEST(Planner, ABudgetBuysNoMoreRecomputationThanItNeeds) {
  Graph graph = Network(16);
  EXPECT_EQ(Checked(graph, {.memory_budget = 33'000'000}).summary.recomputed_steps, 0);
  EXPECT_EQ(Checked(graph, {.memory_budget = 30'000'000}).summary.recomputed_steps, 3);
  EXPECT_EQ(Checked(Network(16, "prefer"), {.memory_budget = 33'000'000}).summary.recomputed_steps, 15);
  const Plan tight = Checked(graph, {.terms = {.reserved_bytes = 1'000'000}, .memory_budget = 15'000'000});
  EXPECT_THAT(RecomputedOps(graph, tight), ElementsAre("Act", "Dense"));
  EXPECT_LE(tight.summary.peak_bytes, 15'000'000);
  EXPECT_LE(SmallestBudget(graph), 12'000'000);
}

int MostRunsOfAStep(const Plan& plan) {
  std::map<uint32_t, int> runs;
  int most = 0;
  for (const Step& step : plan.steps) most = std::max(most, ++runs[step.node.index()]);
  return most;
}

TEST(Planner, SweepsGoBelowWhatOneRepeatCanReach) {
  Graph graph = Network(100);
  const int64_t budget = SmallestBudget(graph);
  EXPECT_LT(budget, 20'000'000);  // Twice the root of the depth.
  EXPECT_EQ(MostRunsOfAStep(Checked(graph, {.memory_budget = budget})), 3);
  EXPECT_EQ(MostRunsOfAStep(Checked(graph, {.memory_budget = 40'000'000})), 2);
}

TEST(Planner, SweepsChangeNoResult) {
  int swept = 0;
  for (uint32_t seed = 0; seed < 100; ++seed) {
    const Program program = RandomProgram(seed, 40, true);
    const Plan plan = Checked(
        ToGraph(program), {.terms = {.alignment = 4}, .streams = 1 + seed % 3, .half_limits = HalfBytes()});
    ASSERT_EQ(Machine(program, plan).Run(seed), RunPlainly(program)) << seed;
    swept += MostRunsOfAStep(plan) > 2 ? 1 : 0;
  }
  EXPECT_GT(swept, 0);
}

TEST(Planner, EachOfferCanBeHad) {
  Graph graph = Network(16);
  const Plan leanest = Checked(graph, {.half_limits = HalfBytes()});
  EXPECT_GT(leanest.excess_bytes, 0);
  ASSERT_GT(leanest.offers.size(), 8);
  EXPECT_EQ(leanest.offers.front().recomputation_nanoseconds, 0);
  for (const Offer& offer : leanest.offers) {
    const Plan plan = Checked(graph, {.half_limits = offer.bytes});
    EXPECT_LE(plan.excess_bytes, 1'000'000) << offer.bytes.saved << " " << offer.bytes.backward;
    EXPECT_LE(plan.summary.saved_bytes, offer.bytes.saved + plan.excess_bytes);
  }
}

TEST(Planner, AShareLimitsWhatIsSavedAndThePeak) {
  const PlanSummary usual = Checked(Network(16)).summary;
  const PlanSummary half = Checked(Network(16), {.saved_share = 0.5}).summary;
  EXPECT_LE(half.saved_bytes, usual.saved_bytes / 2 + 1'000'000);
  EXPECT_LT(half.peak_bytes, usual.peak_bytes);
  EXPECT_LT(Checked(Network(16), {.saved_share = 0}).summary.saved_bytes, half.saved_bytes / 2);
}

TEST(Planner, TheCostModelComesWithTheOptions) {
  const PlanSummary usual = Checked(Network(16)).summary;
  const PlanSummary slow_memory = Checked(Network(16), {.costs = {.bytes_per_nanosecond = 1}}).summary;
  EXPECT_GT(slow_memory.estimated_nanoseconds, 2 * usual.estimated_nanoseconds);
  EXPECT_LT(slow_memory.recomputed_steps, usual.recomputed_steps);

  constexpr const char* kBranches = R"(g(x: f32[250000]) -> y {
    m: f32[250000] = Abs(x)  a: f32[250000] = Exp(m)  b: f32[250000] = Neg(m)  y: f32[250000] = Add(a, b) })";
  EXPECT_FALSE(Checked(GraphOf(kBranches), {.streams = 2}).waits.empty());
  EXPECT_TRUE(Checked(GraphOf(kBranches), {.streams = 2, .costs = {.wait = 1'000'000}}).waits.empty());
}

// A table is too large to save, and a bias lets a large result be made again.
constexpr const char* kWithSnapshots = R"(g(table: f32[900000], bias: f32[10], x: f32[250000]) -> d {
  t: f32[900000] = t::Copy(table) <"graphkiln.snapshot"=1> @traits(pure)
  row: f32[10] = t::Pick(t) @traits(pure)
  b: f32[10] = t::Copy(bias) <"graphkiln.snapshot"=1> @traits(pure)
  z: f32[250000] = t::Add(x, row, b) @traits(pure)
  loss: f32[1] = t::Sum(z) @traits(pure)
  g: f32[1] = t::Start(loss) <"graphkiln.scratch_bytes"=1000000> @traits(starts_backward)
  d: f32[1] = t::Back(g, z) @traits(pure)
})";

std::vector<std::string> OpsOf(const Graph& graph, const Plan& plan) {
  std::vector<std::string> ops;
  ops.reserve(plan.steps.size());
  for (const Step& step : plan.steps) ops.push_back(graph.op(step.node).name);
  return ops;
}

TEST(Planner, ASnapshotRunsAndCountsOnlyIfItIsSaved) {
  Graph roomy = GraphOf(kWithSnapshots);
  const Plan plain = Checked(roomy, {.memory_budget = 2'100'000});
  EXPECT_THAT(OpsOf(roomy, plain), ElementsAre("Pick", "Add", "Sum", "Start", "Back"));
  EXPECT_EQ(plain.summary.submitted_peak_bytes, plain.summary.peak_bytes);

  Graph tight = GraphOf(kWithSnapshots);
  const Plan lean = Checked(tight, {.memory_budget = 1'100'000});
  EXPECT_THAT(OpsOf(tight, lean),
              testing::UnorderedElementsAre("Pick", "Copy", "Add", "Sum", "Start", "Add", "Back"));
  EXPECT_EQ(lean.summary.saved_bytes, 80);
}

TEST(Planner, ASnapshotOfWrittenMemoryStays) {
  Graph graph = GraphOf(R"(g(x: f32[10]) -> d {
    s: f32[10] = t::Copy(x) <"graphkiln.snapshot"=1> @traits(pure)
    w: f32[10] = t::Clear(x) @traits(view, writes_input)
    loss: f32[1] = t::Sum(s, w) @traits(pure)
    d: f32[1] = t::Start(loss) @traits(starts_backward)
  })");
  const Plan plan = Checked(graph);
  EXPECT_THAT(OpsOf(graph, plan), ElementsAre("Copy", "Clear", "Sum", "Start"));
}

TEST(Planner, SymbolicSizesArePlannedForTheirBounds) {
  Graph graph = GraphOf(R"(g(x: f32["a b", n]) -> y {
    big: i4["a b", 2*div(n+1,2)-1] = t::Op(x) @traits(pure)
    rest: f32[m-n+1] = t::Op(big) @traits(pure)
    y: f32[2] strides[5] = t::Op(rest) @traits(pure)
  })");
  const Plan plan = Checked(graph, {.terms = {.bounds = {{"a b", 3}, {"n", 10}, {"m", 20}}}});
  ASSERT_EQ(plan.placements.size(), 2);
  EXPECT_EQ(plan.placements[0].bytes, 14);
  EXPECT_EQ(plan.placements[1].bytes, 84);
  EXPECT_EQ(plan.summary.peak_bytes, 84 + 24);
  const PlanSummary partial = Checked(graph, {.terms = {.bounds = {{"n", 10}}}}).summary;
  EXPECT_THAT(partial.unbounded_symbols, ElementsAre("a b", "m"));
  EXPECT_EQ(partial.unsized_values, 2);
}

TEST(Planner, AChainOfElementwiseOpsNeedsOneBuffer) {
  Graph graph = GraphOf(R"(g(x: f32[16]) -> y {
    a: f32[16] = Neg(x)
    b: f32[1,16] = Flatten(a) <axis=0>
    c: f32[1,16] = Exp(b)
    d: f32[1,16] = Mul(c, c)
    y: f32[1,16] = Abs(d)
  })");
  EXPECT_EQ(Checked(graph).summary.arena_bytes, 64);
}

TEST(Planner, WhatALoopReadsStaysUntilItEnds) {
  Graph graph = GraphOf(R"(g(x: f32[16]) -> y {
    outer: f32[16] = Neg(x)
    y: f32[16] = t::Loop() <body=region b() -> last {
      first: f32[16] = Softmax(outer)
      second: f32[16] = Softmax(first)
      last: f32[16] = Softmax(second)
    }>
  })");
  EXPECT_EQ(Checked(graph).summary.arena_bytes, 3 * 64);
  EXPECT_EQ(Checked(graph, {.streams = 2}).summary.peak_bytes, 4 * 64);
}

TEST(Planner, TheOrderPrintsWithStreamsAndGraphIds) {
  Graph graph = GraphOf(R"(g(c, x) -> y {
    const w = f32[1] weight(0)
    load k: f32[1] = Neg(w)
    a = Mul(x, k)
    dead = Abs(x)
    e = acme::Send(x) @traits(collective)
    y = If(c) <then_branch=region t() -> p { p = Neg(a) }, else_branch=region e() -> a {}>
  })");
  EXPECT_EQ(
      FormatExecutionOrder(graph, Checked(graph, {.streams = 2})),
      "================== execution order ==================\n"
      "execution_order size: 4\n"
      "0:\n\ta = Mul(x, k)\n\t0\n\t0\n"
      "1:\n\te = acme::Send(x) @traits(collective)\n\t1\n\t0\n"
      "2:\n\ty = If(c) <then_branch=region t() -> p {...}, else_branch=region e() -> a {...}>\n\t0\n\t0\n"
      "3:\n\tp = Neg(a)\n\t0\n\t1\n"
      "================== execution order ==================\n");
}

}  // namespace
}  // namespace graphkiln::programs
