// What the kernel passes make of small graphs. tests/e2e runs the kernels, against PyTorch.
#include "core/kernels/pipeline.h"

#include <random>

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "core/ir/search.h"
#include "core/kernels/ir/primitives.h"
#include "core/plan/checker.h"
#include "core/plan/planner.h"
#include "tests/support/testing.h"

namespace graphkiln::kernels {
namespace {

struct Fused {
  Status status;
  std::vector<std::string> steps;  // A kernel goes by its primitives. Views are left out.
  std::vector<CompiledKernel> kernels;
};

// "$" stands for a pure op's traits, and "&" for a view's. The sources take the place of binaries.
Fused FuseText(const std::string& text, std::vector<std::string> disabled = {}) {
  StatusOr<Graph> graph = ParseText(
      absl::StrReplaceAll(text, {{"$", "@traits(pure)"}, {"&", "@traits(pure, view)"}}), StandardOps());
  if (!graph.ok()) return {graph.status()};
  LoweringContext context{
      {FoldBudget(*graph, 0)}, AllTargets()[0], {}, [](std::span<const std::string> sources, const Target&) {
        return std::vector<StatusOr<std::string>>(sources.begin(), sources.end());
      }};
  Fused fused{MakeKernels(ChooseKernelPipeline(disabled), *graph, context), {}, context.kernels};
  if (!fused.status.ok()) return fused;
  fused.status = CheckPlan(*graph, Unwrap(MakePlan(*graph, {}, {})));
  for (const NodeId id : AllNodes(*graph)) {
    if (!Has(graph->traits(id), kView))
      fused.steps.push_back(AttributeOr(graph->node(id).attributes, "ops", graph->op(id).name));
  }
  return fused;
}

std::vector<std::string> KernelStepsOf(const std::string& text, std::vector<std::string> disabled = {}) {
  Fused fused = FuseText(text, std::move(disabled));
  EXPECT_EQ(ErrorOf(fused.status), "");
  return std::move(fused.steps);
}

constexpr const char* kNormAndGradients = R"(
  g(x: f32[n,64], r: f32[n,64], w: f32[64]) -> y, dx, dw {
    s: f32[n,64] = aten::add.Tensor(x, r) $
    z: f32[n,64], m: f32[n,1], d: f32[n,1] = aten::native_layer_norm(s, w) <normalized_shape=[64], bias="None", eps=1e-5> $
    a: f32[n,64] = aten::tanh(z) $
    y: f32[n,64] = custom::keep(a) $
    t: f32[n,64] = python::start_backward(y) @traits(starts_backward, writes_input)
    e: f32[n,64] = aten::mul.Tensor(t, z) $
    dx: f32[n,64], dw: f32[64], db = aten::native_layer_norm_backward(e, s, m, d, w) <normalized_shape=[64], bias="None"> $
  })";

constexpr const char* kTwoLayers = R"(
  g(x: f32[512,64], a: f32[64,32], b: f32[64,16]) -> p, q {
    u: f32[512,32] = aten::mm(x, a) $
    v: f32[512,16] = aten::mm(x, b) $
    p: f32[512,32] = aten::exp(u) $
    q: f32[512,16] = aten::exp(v) $
  })";

constexpr const char* kMovement = R"(
  g(x: f32[6,4,40], i: f32[2,3,9,9], w: f32[5,3,1,1]) -> y, c {
    a: f32[6,4,40] = aten::exp(x) $
    b: f32[4,6,40] strides[40,160,1] = aten::transpose.int(a) <dim0=0, dim1=1> &
    d: f32[4,6,40] = aten::clone(b) $
    e: f32[24,40] = aten::view(d) <size=[24, 40]> &
    l: f32[24,20] strides[40,1], r: f32[24,20] strides[40,1] = aten::split.Tensor(e) <split_size=20, dim=1> &
    j: f32[24,40] = aten::cat(r, l) <tensors="[%, %]", dim=-1> $
    y: f32[24,40] = aten::_softmax(j) <dim=1> $
    c: f32[2,5,9,9] = aten::convolution(i, w) <bias="None", stride=[1, 1]> $
  })";

TEST(Kernels, RowsAndColumnsShareOneAndTheBackwardPassComputesAgain) {
  EXPECT_THAT(KernelStepsOf(kNormAndGradients),
              ElementsAre(HasSubstr("add deviation"), "keep", "start_backward", "add sub mul sum mean"));
  EXPECT_THAT(KernelStepsOf(kNormAndGradients, {"fused_recomputation"}).back(), "mul sub sum mean");
}

TEST(Kernels, AGradientThatIsNotWantedKeepsNoOtherOut) {
  EXPECT_THAT(KernelStepsOf(R"(g(t: f32[9,64], x: f32[9,64], m: f32[9,1], d: f32[9,1], w: f32[64]) -> dw {
    dx, dw: f32[64], db = aten::native_layer_norm_backward(t, x, m, d, w) <normalized_shape=[64], bias=none> $ })"),
              ElementsAre("sub mul sum"));
}

TEST(Kernels, AJoinThatWouldMakeACycleIsLeft) {
  EXPECT_THAT(KernelStepsOf(R"(g(x: f32[9]) -> y {
    a: f32[9] = aten::exp(x) $  b: f32[9] = custom::f(a) $  c: f32[9] = aten::neg(a) $  y: f32[9] = aten::mul.Tensor(b, c) $ })"),
              ElementsAre("exp neg", "f", "mul"));
}

TEST(Kernels, NothingReadsAColumnsSumBeforeItIsComplete) {
  EXPECT_THAT(KernelStepsOf(R"(g(x: f32[90,9]) -> y {
    a: f32[9] = aten::sum.dim_IntList(x) <dim=[0]> $  y: f32[90,9] = aten::div.Tensor(x, a) $ })"),
              ElementsAre("sum", "div"));
}

TEST(Kernels, WhatReadsWrittenMemoryStays) {
  EXPECT_THAT(KernelStepsOf(R"(g(x: f32[9]) -> y {
    a: f32[9] = aten::exp(x) $  b: f32[9] = aten::zero_(x) @traits(view, writes_input)  y: f32[9] = aten::sgn(a) $ })"),
              ElementsAre("exp", "less sub"));
}

TEST(Kernels, SiblingProductsMergeAndEqualKernelsAreOne) {
  const Fused fused = FuseText(kTwoLayers);
  EXPECT_THAT(fused.steps, ElementsAre("concat", "product", "exp", "exp"));
  EXPECT_EQ(fused.kernels.size(), 1);
  EXPECT_THAT(KernelStepsOf(kTwoLayers, {"product_merging"}),
              ElementsAre("product", "product", "exp", "exp"));
}

TEST(Kernels, ALongChainIsSplit) {
  std::string text = "g(v0: f32[9]) -> v300 {";
  for (int i = 0; i < 300; ++i) text += fmt::format(" v{}: f32[9] = aten::sin(v{}) $", i + 1, i);
  EXPECT_EQ(KernelStepsOf(text + "}").size(), 4);
}

TEST(Kernels, OnlyTheServerMakesItsOpsAndMarks) {
  EXPECT_THAT(ErrorOf(CanFuse(GraphOf("g(x: f32[9]) -> y { y = graphkiln::kernel(x) }"))),
              HasSubstr("is the server's"));
  for (const std::string mark : {"graphkiln.channels_last", "graphkiln.follows"}) {
    EXPECT_THAT(ErrorOf(CanFuse(GraphOf("g(x: f32[9]) -> y { y = aten::sin(x) <" + mark + "=9> }"))),
                HasSubstr(mark + "\" is the server's"));
  }
  EXPECT_THAT(ErrorOf(FindTarget("x86-64 -o /tmp")),
              HasSubstr("is none of x86-64, x86-64-v3, x86-64-v4, sm_80"));
}

// A caller may state any types and arguments. Under the sanitizers, this shows that none is trusted.
TEST(Kernels, TypesThatCannotBeTrueLeaveAValidGraph) {
  const std::vector<std::string> words = {
      "0", "1", "2", "3", "7", "-1", "-9", "n", "n-1", "div(n,2)", "?", "4,4", "9223372036854775807"};
  std::mt19937 random(1);
  int parsed = 0;
  for (int round = 0; round < 600; ++round) {
    std::string text = std::array{kNormAndGradients, kTwoLayers, kMovement}.at(round % 3);
    for (int edits = 0; edits < 1 + round % 2;) {
      const size_t at = random() % text.size();
      if (std::string_view("[,=").find(text[at]) == std::string_view::npos || std::isdigit(text[at + 1]) == 0)
        continue;
      text.replace(at + 1, text.find_first_of(",]>", at + 1) - at - 1, words[random() % words.size()]);
      ++edits;
    }
    const Fused fused = FuseText(text);
    parsed += fused.status.ok() ? 1 : 0;
    ASSERT_FALSE(absl::IsInternal(fused.status)) << fused.status << text;
  }
  EXPECT_GT(parsed, 300);
}

TEST(Kernels, AnAxisThatOneOperandLacksLeavesTheOpAlone) {
  for (const std::string node :
       {"_log_softmax_backward_data(a, b) <dim=1>", R"(cat(a, a) <tensors="[%, %]", dim=1>)"}) {
    EXPECT_THAT(KernelStepsOf("g(a: f32[6], b: f32[6,6]) -> y { y: f32[6,6] = aten::" + node + " $ }"),
                ElementsAre(node.substr(0, node.find('('))));
  }
}

}  // namespace
}  // namespace graphkiln::kernels
