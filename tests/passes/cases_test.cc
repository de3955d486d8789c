// Runs the text cases in cases/. A file is named after its pass, and holds cases of this form:
//
//   == what the case shows
//   <a graph>
//   -- becomes          or: -- stays          or: -- fails: <part of the message>
//   <a graph>
//
// Shapes are inferred first, in the expected graph too, so only shape_inference's cases spell types out.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "core/passes/pass_manager.h"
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
};

std::vector<Case> ReadCases() {
  std::vector<Case> cases;
  for (const Pass& pass : AllPasses()) {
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

StatusOr<std::string> After(const std::vector<std::string>& passes, const std::string& text) {
  Graph graph = GraphOf(text);
  PassContext context{FoldBudget(graph)};
  GK_RETURN_IF_ERROR(RunPipeline(Unwrap(ChoosePipeline({.passes = passes})), graph, context).status());
  return PrintText(graph);
}

class PassCase : public testing::TestWithParam<Case> {};

TEST_P(PassCase, Holds) {
  constexpr std::string_view kFails = "fails: ";
  const Case& c = GetParam();
  const StatusOr<std::string> result = After({std::string(kInference), c.pass}, c.input);
  if (c.verdict.starts_with(kFails)) {
    EXPECT_THAT(ErrorOf(result), HasSubstr(c.verdict.substr(kFails.size())));
    return;
  }
  ASSERT_THAT(c.verdict, testing::AnyOf("becomes", "stays"));
  const std::string& expected = c.verdict == "stays" ? c.input : c.expected;
  EXPECT_EQ(Unwrap(result), c.pass == kInference ? PrintText(GraphOf(expected))
                                                 : Unwrap(After({std::string(kInference)}, expected)));
}

INSTANTIATE_TEST_SUITE_P(Cases, PassCase, testing::ValuesIn(ReadCases()), [](const auto& info) {
  std::string name = info.param.pass + "__" + info.param.title;
  std::ranges::replace_if(name, std::not_fn(absl::ascii_isalnum), '_');
  return name;
});

TEST(PassCases, EveryPassHasOneThatFiresAndOneThatDoesNot) {
  const std::vector<Case> cases = ReadCases();
  for (const Pass& pass : AllPasses()) {
    for (const std::string_view verdict : {"becomes", "stays"}) {
      EXPECT_TRUE(std::ranges::any_of(
          cases, [&](const Case& c) { return c.pass == pass.name && c.verdict == verdict; }))
          << pass.name << " " << verdict;
    }
  }
}

}  // namespace
}  // namespace graphkiln
