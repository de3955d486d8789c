// The kernel passes carry out the planner's choice of what the backward pass computes again.
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "core/ir/search.h"
#include "core/kernels/pipeline.h"
#include "core/plan/checker.h"
#include "tests/support/testing.h"

namespace graphkiln::kernels {
namespace {

struct Training {
  StatusOr<Plan> plan;
  std::vector<std::string> backward;  // A kernel goes by its primitives. Views are left out.
};

// "$" stands for a pure op's traits. The kernels are chosen for `kernel_options`, by default the plan's own.
Training PlanTraining(const std::string& text, const PlanOptions& options = {},
                      const std::optional<PlanOptions>& kernel_options = {},
                      std::vector<std::string> disabled = {}) {
  Graph graph = GraphOf(absl::StrReplaceAll(text, {{"$", "@traits(pure)"}}));
  LoweringContext context{{FoldBudget(graph, 0)},
                          Unwrap(FindTarget("x86-64")),
                          kernel_options.value_or(options),
                          [](std::span<const std::string> sources, const Target&) {
                            return std::vector<StatusOr<std::string>>(sources.begin(), sources.end());
                          }};
  EXPECT_EQ(ErrorOf(MakeKernels(ChooseKernelPipeline(disabled), graph, context)), "");
  Training training{MakePlan(graph, options)};
  if (!training.plan.ok()) return training;
  EXPECT_EQ(ErrorOf(CheckPlan(graph, *training.plan)), "");
  bool is_backward = false;
  for (const NodeId id : AllNodes(graph)) {
    if (is_backward && !Has(graph.traits(id), kView))
      training.backward.push_back(AttributeOr(graph.node(id).attributes, "ops", graph.op(id).name));
    is_backward |= Has(graph.traits(id), kStartsBackward);
  }
  return training;
}

// Two backward kernels read `a`, with a library call between them.
constexpr const char* kTwoReaders = R"(g(x: f32[n]) -> d {
  z: f32[n] = custom::dense(x) $
  a: f32[n] = aten::neg(z) $
  y: f32[n] = custom::dense(a) $
  t: f32[n] = python::start_backward(y) @traits(starts_backward, writes_input)
  b: f32[n] = aten::mul.Tensor(t, a) $
  c: f32[n] = custom::dense_backward(b, z) $
  d: f32[n] = aten::div.Tensor(c, a) $
})";

TEST(KernelRecomputation, EachKernelGetsItsOwnCopyWhereTheBoundMakesThatWorthwhile) {
  const Training large = PlanTraining(kTwoReaders, {.terms = {.bounds = {{"n", 100'000}}}});
  EXPECT_THAT(large.backward, ElementsAre("neg mul", "dense_backward", "neg div"));
  EXPECT_EQ(Unwrap(large.plan).summary.saved_bytes, 400'000);
  EXPECT_THAT(PlanTraining(kTwoReaders, {.terms = {.bounds = {{"n", 10}}}}).backward,
              ElementsAre("mul", "dense_backward", "div"));
}

TEST(KernelRecomputation, WithThePassDisabledNothingRepeatsInsideKernels) {
  EXPECT_THAT(PlanTraining(kTwoReaders, {.terms = {.bounds = {{"n", 100'000}}}}, {}, {"fused_recomputation"})
                  .backward,
              ElementsAre("mul", "dense_backward", "div"));
}

TEST(KernelRecomputation, WhatTheBackwardPassReadsThroughALibrarysViewStaysOutOfKernels) {
  const Training training = PlanTraining(R"(g(x: f32[100000]) -> d {
    z: f32[100000] = custom::dense(x) $
    a: f32[100000] = aten::neg(z) $
    l: f32[50000], r: f32[50000] = custom::halves(a) @traits(pure, view, only_first_input)
    y: f32[1] = custom::dense(l, r) $
    t: f32[1] = python::start_backward(y) @traits(starts_backward, writes_input)
    e: f32[100000] = aten::mul.Tensor(t, a) $
    d: f32[1] = custom::dense_backward(e, z, l, r) $
  })");
  EXPECT_THAT(training.backward, ElementsAre("mul", "dense_backward"));
}

// Values have 1 MB. By default each sum is made again from all earlier layers' results.
std::string ResidualLayers(int layers) {
  std::string text = "g(s0: f32[250000]) -> d0 {\n";
  for (int i = 1; i <= layers; ++i) {
    text += fmt::format(
        "z{0}: f32[250000] = custom::dense(s{1}) @traits(pure, costly)\n"
        "s{0}: f32[250000] = aten::add.Tensor(s{1}, z{0}) $\n",
        i, i - 1);
  }
  text += fmt::format("d{0}: f32[250000] = python::start_backward(s{0}) @traits(starts_backward)\n", layers);
  for (int i = layers; i > 0; --i) {
    text += fmt::format(
        "e{0}: f32[250000] = aten::mul.Tensor(d{0}, s{1}) $\n"
        "d{1}: f32[250000] = custom::dense_backward(e{0}, z{0}) $\n",
        i, i - 1);
  }
  return text + "}";
}

TEST(KernelRecomputation, KernelsLeaveRoomForTheBudget) {
  const std::string text = ResidualLayers(32);
  const PlanOptions tight{.memory_budget = 24'000'000};
  EXPECT_EQ(ErrorOf(PlanTraining(text, tight).plan), "");
  EXPECT_THAT(ErrorOf(PlanTraining(text, tight, PlanOptions()).plan), HasSubstr("no plan was found"));
}

TEST(KernelRecomputation, TheLeanestKernelsFitTheSmallestBudgetThatAnErrorGives) {
  const std::string text = ResidualLayers(32);
  const PlanOptions leanest{.memory_budget = 0};
  const int64_t smallest = SmallestPeakIn(PlanTraining(text, {.memory_budget = 1'000'000}).plan.status());
  EXPECT_LT(smallest, 20'000'000);
  EXPECT_EQ(ErrorOf(PlanTraining(text, {.memory_budget = smallest}, leanest).plan), "");
}

TEST(KernelRecomputation, AMissedBudgetLeadsToTheLeanestChoiceAndThenToNone) {
  const Graph graph = GraphOf("g(x: f32[9]) -> x {}");
  Pipeline pipeline = KernelPipeline();
  LoweringContext context{{FoldBudget(graph, 0)}, nullptr, {.memory_budget = 100}};
  context.could_be_leaner = true;
  ASSERT_TRUE(PrepareLeanerKernels(pipeline, context));
  EXPECT_EQ(context.planning.memory_budget, 0);
  EXPECT_EQ(pipeline.passes, KernelPipeline().passes);
  ASSERT_TRUE(PrepareLeanerKernels(pipeline, context));
  std::vector<std::string> disabled = {"fused_recomputation"};
  EXPECT_EQ(pipeline.passes, ChooseKernelPipeline(disabled).passes);
  EXPECT_FALSE(PrepareLeanerKernels(pipeline, context));
}

}  // namespace
}  // namespace graphkiln::kernels
