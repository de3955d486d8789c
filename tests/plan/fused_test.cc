// What the planner lets kernels compute again. It is told which nodes are fusible, and knows no op by name.
#include "core/plan/recomputation/fused.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "core/ir/search.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

struct Repeated {
  std::map<std::string, Repeat> by_output;
  bool is_leanest = false;
};

// The op t::Map is fusible, and t::Slow is too but takes long. "$" stands for a pure op's traits.
Repeated RepeatedIn(const std::string& text, const PlanOptions& options = {}) {
  const Graph graph = GraphOf(absl::StrReplaceAll(text, {{"$", "@traits(pure)"}}));
  FusibleWork work;
  for (const NodeId id : AllNodes(graph)) {
    if (graph.op(id).name == "Map") work[id] = 1;
    if (graph.op(id).name == "Slow") work[id] = 1000;
  }
  const FusedRecomputation chosen = Unwrap(ChooseFusedRecomputation(graph, work, options));
  Repeated repeated{.is_leanest = chosen.is_leanest};
  for (const NodeId id : AllNodes(graph)) {
    if (chosen.repeats[id] != Repeat::kNever)
      repeated.by_output.emplace(graph.name(graph.node(id).outputs[0]), chosen.repeats[id]);
  }
  return repeated;
}

// The backward pass reads z and w in any case, and `reader` reads a too.
std::string LayerWith(std::string_view activation, std::string_view reader = "Map") {
  return fmt::format(R"(g(x: f32[n]) -> d {{
    z: f32[n] = t::Dense(x) $
    w: f32[n] = t::Dense(z) $
    a: f32[n] = {}
    y: f32[1] = t::Dense(a, w) $
    g: f32[1] = t::Start(y) @traits(starts_backward)
    d: f32[n] = t::{}(g, a, z, w) $
  }})",
                     activation, reader);
}

PlanOptions OfLength(int64_t n) { return {.terms = {.bounds = {{"n", n}}}}; }

using testing::IsEmpty;
using testing::Pair;

TEST(FusedRecomputation, CheapArithmeticRepeatsAndNothingElseDoes) {
  const PlanOptions options = OfLength(100'000);
  EXPECT_THAT(RepeatedIn(LayerWith("t::Map(z) $"), options).by_output,
              ElementsAre(Pair("a", Repeat::kPerStretch)));
  for (const char* activation : {"t::Slow(z) $", "t::Library(z) $", "t::Map(z) @traits(random)",
                                 R"(t::Map(z) <"graphkiln.recompute"="never"> $)"})
    EXPECT_THAT(RepeatedIn(LayerWith(activation), options).by_output, IsEmpty()) << activation;
}

TEST(FusedRecomputation, WhatReadsTwoLargeTensorsIsComputedOnce) {
  EXPECT_THAT(RepeatedIn(LayerWith("t::Map(z, w) $"), OfLength(100'000)).by_output,
              ElementsAre(Pair("a", Repeat::kOnce)));
}

TEST(FusedRecomputation, APreferenceOutweighsTheCost) {
  EXPECT_THAT(
      RepeatedIn(LayerWith(R"(t::Slow(z) <"graphkiln.recompute"="prefer"> $)"), OfLength(100'000)).by_output,
      ElementsAre(Pair("a", Repeat::kPerStretch)));
}

TEST(FusedRecomputation, SizesComeFromTheBounds) {
  const std::string layer = LayerWith("t::Map(z) $");
  EXPECT_THAT(RepeatedIn(layer, OfLength(64)).by_output, IsEmpty());
  EXPECT_EQ(RepeatedIn(layer, OfLength(2000)).by_output.size(), 1);
}

TEST(FusedRecomputation, ASymbolWithoutABoundStillHasAnEstimate) {
  const std::string layer = absl::StrReplaceAll(LayerWith("t::Map(z) $"), {{"[n]", "[n,1000]"}});
  EXPECT_EQ(RepeatedIn(layer).by_output.size(), 1);
}

TEST(FusedRecomputation, OnlyALibraryThatReadsTheValueCostsAPassOverMemory) {
  PlanOptions options = OfLength(100'000);
  EXPECT_EQ(RepeatedIn(LayerWith("t::Map(z) $", "Library"), options).by_output.size(), 1);
  options.costs = {.bytes_per_nanosecond = 1, .saved_byte = 0.25};
  EXPECT_THAT(RepeatedIn(LayerWith("t::Map(z) $", "Library"), options).by_output, IsEmpty());
  EXPECT_EQ(RepeatedIn(LayerWith("t::Map(z) $"), options).by_output.size(), 1);
}

TEST(FusedRecomputation, ASnapshotThatMustBeSavedHasItsCost) {
  constexpr const char* kText = R"(g(x: f32[100000]) -> d {
    s: f32[100000] = t::Copy(x) <"graphkiln.snapshot"=1> $
    a: f32[110000] = t::Map(s) $
    y: f32[1] = t::Dense(a) $
    g: f32[1] = t::Start(y) @traits(starts_backward)
    d: f32[1] = t::Map(g, a) $
  })";
  EXPECT_THAT(RepeatedIn(kText).by_output, IsEmpty());
  EXPECT_EQ(RepeatedIn(absl::StrReplaceAll(kText, {{"snapshot", "other"}})).by_output.size(), 1);
}

// Each sum adds a layer's result to the one before, and the backward pass reads all. Values have 1 MB.
std::string ResidualSums(int layers) {
  std::string text = "g(s0: f32[250000]) -> d0 {\n";
  for (int i = 1; i <= layers; ++i) {
    text += fmt::format("z{0}: f32[250000] = t::Dense(s{1}) $  s{0}: f32[250000] = t::Map(s{1}, z{0}) $\n", i,
                        i - 1);
  }
  text += fmt::format("d{0}: f32[250000] = t::Start(s{0}) @traits(starts_backward)\n", layers);
  for (int i = layers; i > 0; --i)
    text += fmt::format("d{1}: f32[250000] = t::Back(d{0}, z{0}, s{1}) $\n", i, i - 1);
  return text + "}";
}

TEST(FusedRecomputation, ATightBudgetEndsAChainAtSavedValues) {
  const std::string text = ResidualSums(32);
  EXPECT_EQ(RepeatedIn(text).by_output.size(), 31);
  const Repeated roomy = RepeatedIn(text, {.memory_budget = INT64_MAX});
  EXPECT_EQ(roomy.by_output.size(), 31);
  const Repeated tight = RepeatedIn(text, {.memory_budget = 24'000'000});
  EXPECT_LT(tight.by_output.size(), 31);
  EXPECT_FALSE(tight.is_leanest);
  EXPECT_EQ(
      RepeatedIn(text, {.terms = {.reserved_bytes = 100'000'000}, .memory_budget = 124'000'000}).by_output,
      tight.by_output);
}

TEST(FusedRecomputation, AllBudgetsThatNothingFitsGetTheSameChoice) {
  const Repeated none = RepeatedIn(ResidualSums(32), {.memory_budget = 0});
  const Repeated some = RepeatedIn(ResidualSums(32), {.memory_budget = 5'000'000});
  EXPECT_TRUE(none.is_leanest && some.is_leanest);
  EXPECT_EQ(none.by_output, some.by_output);
}

}  // namespace
}  // namespace graphkiln
