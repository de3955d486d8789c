// Damages good files at random. Each is then either refused as bad input, or compiles to a graph that is
// valid and can be written. Under the sanitizers this also finds reads out of bounds.
#include <random>

#include "core/formats/onnx.h"
#include "core/formats/stored.h"
#include "core/passes/pass_manager.h"
#include "core/plan/checker.h"
#include "core/plan/planner.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

constexpr int kTrials = 300;

Status CompileAndPlan(Graph& graph) {
  PassContext context{FoldBudget(graph)};
  GK_RETURN_IF_ERROR(RunPipeline(Unwrap(ChoosePipeline({})), graph, context).status());
  GK_ASSIGN_OR_RETURN(const Plan plan, MakePlan(graph));
  return CheckPlan(graph, plan);
}

template <typename Use>
void TryDamagedCopies(const std::string& good, Use use) {
  ASSERT_EQ(ErrorOf(use(good)), "");
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = good;
    char& victim = bytes[random() % bytes.size()];
    victim = trial % 2 == 0 ? good[random() % good.size()] : static_cast<char>(victim + 1);
    const Status status = use(bytes);
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << "trial " << trial << ": " << status;
    accepted += status.ok() ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kTrials);
}

TEST(DamagedInput, Text) {
  TryDamagedCopies(ContentOf(SourcePath("tests/samples/v1/everything.ir")),
                   [](const std::string& text) -> Status {
                     GK_ASSIGN_OR_RETURN(Graph graph, ParseText(text, StandardOps()));
                     EXPECT_EQ(PrintText(GraphOf(PrintText(graph))), PrintText(graph));
                     return CompileAndPlan(graph);
                   });
}

TEST(DamagedInput, Stored) {
  TryDamagedCopies(Unwrap(StoreGraph(GraphOf(ContentOf(SourcePath("tests/samples/v1/everything.ir"))))),
                   [](const std::string& bytes) -> Status {
                     GK_ASSIGN_OR_RETURN(Graph graph, LoadGraph(bytes, StandardOps()));
                     return CompileAndPlan(graph);
                   });
}

TEST(DamagedInput, Onnx) {
  const TempDir folder;
  const Graph graph = GraphOf(R"(g(x: f32[n,2,3,3], c: bool[]) -> y, z {
    const w = f32[2,2,1,1]{1, 2, 3, 4}
    const v = f32[2]{1, 2}
    const k = i64[2]{1, 2}
    const one = i64[1]{1}
    t = Transpose(w) <perm=[1, 0, 2, 3]>
    a = Conv(x, t) <strides=[1, 1]>
    b = BatchNormalization(a, v, v, v, v)
    y = If(c) <then_branch=region t() -> p { p = Relu(b) }, else_branch=region e() -> q { q = Flatten(b) }>
    s = Shape(b)
    d = Slice(s, one, one)
    e = Gather(s, k)
    f = Concat(d, e) <axis=0>
    g = Expand(one, f)
    z = Tile(g, k)
  })");
  ASSERT_EQ(ErrorOf(WriteOnnx(graph, nullptr, folder / "good.onnx").status()), "");
  TryDamagedCopies(ContentOf(folder / "good.onnx"), [&](const std::string& bytes) -> Status {
    GK_ASSIGN_OR_RETURN(OnnxModel model, ReadOnnx(Bytes(bytes), folder / "in.onnx", StandardOps()));
    GK_RETURN_IF_ERROR(CompileAndPlan(model.graph));
    return WriteOnnx(model.graph, model.envelope, folder / "out.onnx").status();
  });
}

}  // namespace
}  // namespace graphkiln
