#include "core/passes/pass_manager.h"

#include "core/ir/search.h"
#include "core/passes/pass_timer.h"
#include "core/passes/rewriter.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

constexpr Pass kIdle = {"idle", "", [](Graph&, PassContext&) -> StatusOr<bool> { return false; }};
constexpr Pass kRestless = {"restless", "", [](Graph&, PassContext&) -> StatusOr<bool> { return true; }};
constexpr Pass kFailing = {"failing", "",
                           [](Graph&, PassContext&) -> StatusOr<bool> { return Invalid("no"); }};
constexpr Pass kVandal = {"vandal", "", [](Graph& graph, PassContext&) -> StatusOr<bool> {
                            graph.EraseNode(AllNodes(graph).front());
                            return true;
                          }};

class PassManager : public testing::Test {
 protected:
  StatusOr<PipelineOutcome> RunOn(Graph& graph, const Pipeline& pipeline) {
    PassContext context{FoldBudget(graph)};
    PassTimer timer([&](const PassRun& run, std::chrono::microseconds) { runs.push_back(run.full_name()); });
    return RunPipeline(pipeline, graph, context, std::array<PassObserver*, 1>{&timer});
  }

  StatusOr<PipelineOutcome> RunPasses(const Pipeline& pipeline) {
    Graph graph = GraphOf("g(x) -> y { a = Identity(x)  y = Relu(a) }");
    return RunOn(graph, pipeline);
  }

  std::vector<std::string> runs;
};

TEST_F(PassManager, RunsOnceUnlessAskedToRepeat) {
  const PipelineOutcome outcome = Unwrap(RunPasses({.name = "p", .passes = {&kRestless, &kIdle}}));
  EXPECT_THAT(runs, ElementsAre("hwopt_p_0_restless", "hwopt_p_1_idle"));
  EXPECT_THAT(outcome.still_changing, IsEmpty());
}

TEST_F(PassManager, StopsAtAFixedPoint) {
  const PipelineOutcome outcome =
      Unwrap(RunPasses(Unwrap(ChoosePipeline({.passes = {"noop_removal"}, .to_fixed_point = true}))));
  EXPECT_THAT(runs, ElementsAre("hwopt_custom_0_noop_removal", "hwopt_custom_1_noop_removal"));
  EXPECT_THAT(outcome.still_changing, IsEmpty());
}

TEST_F(PassManager, ReportsWhoKeptChangingAtTheLimit) {
  const PipelineOutcome outcome =
      Unwrap(RunPasses({.name = "p", .passes = {&kIdle, &kRestless}, .to_fixed_point = true}));
  EXPECT_EQ(outcome.rounds, 12);
  EXPECT_EQ(runs.back(), "hwopt_p_23_restless");
  EXPECT_THAT(outcome.still_changing, ElementsAre("restless"));
}

TEST(Passes, StopInTheMiddleWhenTheyAreCalledOff) {
  Graph graph = GraphOf("g(x: f32[2]) -> y { a = Identity(x)  b = Identity(a)  y = Relu(b) }");
  const std::stop_source source;
  PassContext context{FoldBudget(graph), source.get_token()};
  size_t visited = 0;
  Rewriter(graph, context).Sweep([&](NodeId) {
    if (++visited == 2) source.request_stop();
  });
  EXPECT_EQ(visited, 2);
  EXPECT_TRUE(absl::IsCancelled(InferShapes(graph, context).status()));
  // A pass that stops early says nothing of it, and its result must not pass for a whole one.
  EXPECT_TRUE(absl::IsCancelled(RunPipeline({.name = "p", .passes = {&kIdle}}, graph, context).status()));
}

TEST_F(PassManager, NamesTheGuiltyPass) {
  EXPECT_EQ(RunPasses({.name = "p", .passes = {&kIdle, &kFailing, &kIdle}}).status(),
            Invalid("hwopt_p_1_failing: no"));
  const Status broken = RunPasses({.name = "p", .passes = {&kVandal}}).status();
  EXPECT_TRUE(absl::IsInternal(broken));
  EXPECT_THAT(ErrorOf(broken), HasSubstr("hwopt_p_0_vandal broke the graph"));
}

// Each stage's shape is known only once the stage before it has been folded.
TEST_F(PassManager, DepthCostsNoRounds) {
  std::string text = "g(v0: f32[2,3]) -> v40 {";
  for (int i = 0; i < 40; ++i) {
    text += fmt::format(
        " s{0} = Shape(v{0})  f{0} = Cast(s{0}) <to=1>  m{0} = Cast(f{0}) <to=7>"
        "  r{0} = Reshape(v{0}, m{0})  v{1} = Tanh(r{0})",
        i, i + 1);
  }
  Graph graph = GraphOf(text + "}");
  EXPECT_LE(Unwrap(RunOn(graph, Unwrap(ChoosePipeline({})))).rounds, 3);
  EXPECT_EQ(CountOps(graph), (OpCounts{{"Tanh", 40}}));
}

TEST(Pipelines, PassesCanBeDisabled) {
  const Pipeline pipeline =
      Unwrap(ChoosePipeline({.pipeline = "cleanup", .disabled = {"dead_code", "noop_removal"}}));
  ASSERT_EQ(pipeline.passes.size(), 4);
  EXPECT_EQ(pipeline.passes[3]->name, "common_subexpressions");
}

TEST(Pipelines, AnUnknownNameSuggestsTheNearest) {
  EXPECT_EQ(ErrorOf(ChoosePipeline({.pipeline = "defualt"})),
            R"(there is no pipeline named "defualt"; did you mean "default"?)");
  EXPECT_THAT(ErrorOf(ChoosePipeline({.passes = {"Constant-Folding"}})),
              HasSubstr(R"(did you mean "constant_folding")"));
  EXPECT_THAT(ErrorOf(ChoosePipeline({.disabled = {"deadcode"}})), HasSubstr(R"(did you mean "dead_code")"));
  EXPECT_THAT(ErrorOf(ChoosePipeline({.pipeline = "quick", .passes = {"dead_code"}})), HasSubstr("not both"));
  EXPECT_THAT(ErrorOf(ChoosePipeline({.passes = std::vector<std::string>(65, "dead_code")})),
              HasSubstr("limit of 64"));
}

}  // namespace
}  // namespace graphkiln
