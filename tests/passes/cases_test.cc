// Runs the text cases in cases/. A file is named after its pass, and holds cases of this form:
//
//   == what the case shows
//   <a graph>
//   -- becomes          or: -- stays          or: -- fails: <part of the message>
//   <a graph>
//
// In a family of rewrites, the title starts with a rewrite's name and a colon. That one must fire if the
// verdict is `-- leaves <the ops that then run>`, and must not if it is `-- stays`. tests/e2e checks the
// values.
//
// Shapes are inferred first, in the expected graph too, so only shape_inference's cases spell types out.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "core/ir/search.h"
#include "core/passes/pass_manager.h"
#include "core/passes/rewriting/rewrite.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

constexpr std::string_view kInference = "shape_inference";

struct Case {
  std::string pass;
  std::string title;
  std::string input;
  std::string verdict;
  std::string expected;

  std::string rewrite() const { return title.substr(0, title.find(':')); }
};

std::vector<Case> ReadCases(bool of_rewrites) {
  std::vector<Case> cases;
  for (const Pass& pass : AllPasses()) {
    if (RewritesOf(pass).empty() == of_rewrites) continue;
    const std::string file = '\n' + ContentOf(SourcePath(fmt::format("tests/passes/cases/{}.ir", pass.name)));
    const std::vector<std::string> sections = absl::StrSplit(file, "\n== ");
    for (const std::string& section : std::span(sections).subspan(1)) {
      Case& added = cases.emplace_back(Case{std::string(pass.name)});
      using Pair = std::pair<std::string, std::string>;
      const Pair halves = absl::StrSplit(section, "\n-- ");
      std::tie(added.title, added.input) = Pair(absl::StrSplit(halves.first, absl::MaxSplits('\n', 1)));
      std::tie(added.verdict, added.expected) = Pair(absl::StrSplit(halves.second, absl::MaxSplits('\n', 1)));
    }
  }
  return cases;
}

StatusOr<std::string> After(const std::vector<std::string>& passes, const std::string& text,
                            int64_t target_opset = 0) {
  Graph graph = GraphOf(text);
  PassContext context{FoldBudget(graph)};
  GK_RETURN_IF_ERROR(
      RunPipeline(Unwrap(ChoosePipeline({.passes = passes, .target_opset = target_opset})), graph, context)
          .status());
  return PrintText(graph);
}

class PassCase : public testing::TestWithParam<Case> {};

TEST_P(PassCase, Holds) {
  constexpr std::string_view kFails = "fails: ";
  const Case& c = GetParam();
  const StatusOr<std::string> result =
      After({std::string(kInference), c.pass}, c.input, c.pass == "opset_upgrade" ? kLastOnnxOpset : 0);
  if (c.verdict.starts_with(kFails)) {
    EXPECT_THAT(ErrorOf(result), HasSubstr(c.verdict.substr(kFails.size())));
    return;
  }
  ASSERT_THAT(c.verdict, testing::AnyOf("becomes", "stays"));
  const std::string& expected = c.verdict == "stays" ? c.input : c.expected;
  EXPECT_EQ(Unwrap(result), c.pass == kInference ? PrintText(GraphOf(expected))
                                                 : Unwrap(After({std::string(kInference)}, expected)));
}

class RewriteCase : public PassCase {};

TEST_P(RewriteCase, Holds) {
  const Case& c = GetParam();
  Graph graph = GraphOf(c.input);
  PassContext context{FoldBudget(graph)};
  Unwrap(RunPipeline(Unwrap(ChoosePipeline({.passes = {std::string(kInference), c.pass}})), graph, context));
  ASSERT_EQ(context.fired.contains(c.rewrite()), c.verdict != "stays") << PrintText(graph);
  if (c.verdict == "stays") return;
  std::string left = "leaves";
  for (const NodeId node : AllNodes(graph)) {
    if (graph.node(node).stage == Stage::kRun) left += ' ' + graph.op(node).name;
  }
  EXPECT_EQ(left, c.verdict);

  Graph spared = GraphOf(c.input);
  context.fired.clear();
  Unwrap(RunPipeline(Unwrap(ChoosePipeline({.disabled = {c.rewrite()}})), spared, context));
  EXPECT_FALSE(context.fired.contains(c.rewrite()));
}

std::string NameOfCase(const testing::TestParamInfo<Case>& info) {
  std::string name = info.param.pass + "__" + info.param.title;
  std::ranges::replace_if(name, std::not_fn(absl::ascii_isalnum), '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Cases, PassCase, testing::ValuesIn(ReadCases(false)), NameOfCase);
INSTANTIATE_TEST_SUITE_P(Cases, RewriteCase, testing::ValuesIn(ReadCases(true)), NameOfCase);

TEST(PassCases, EveryPassAndRewriteHasOneThatFiresAndOneThatDoesNot) {
  std::map<std::string, std::set<std::string>> verdicts;
  for (const Case& c : ReadCases(false)) verdicts[c.pass].insert(c.verdict);
  for (const Case& c : ReadCases(true))
    verdicts[c.rewrite()].insert(c.verdict.substr(0, c.verdict.find(' ')));
  for (const Pass& pass : AllPasses()) {
    if (RewritesOf(pass).empty()) {
      EXPECT_THAT(verdicts[std::string(pass.name)], testing::IsSupersetOf({"becomes", "stays"})) << pass.name;
    }
    for (const Rewrite& rewrite : RewritesOf(pass))
      EXPECT_THAT(verdicts[std::string(rewrite.name)], ElementsAre("leaves", "stays")) << rewrite.name;
  }
}

}  // namespace
}  // namespace graphkiln
