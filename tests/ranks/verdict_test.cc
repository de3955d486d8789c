#include "core/ranks/difference.h"
#include "core/ranks/folding.h"
#include "tests/ranks/programs.h"
#include "tests/support/testing.h"

namespace graphkiln::ranks {
namespace {

Collective AllReduce(uint32_t channel = 0) {
  return {.channel = channel,
          .op = "all_reduce",
          .dtype = "f32",
          .shape = "[4]",
          .reduce_op = "sum",
          .node = "all_reduce_1",
          .source = "model.py:12"};
}

Job InOneGroup(std::vector<Collectives> by_rank) {
  Channel all{.name = "group 0"};
  for (Rank rank = 0; rank < by_rank.size(); ++rank) all.ranks.push_back(rank);
  return {{all}, std::move(by_rank)};
}

Verdict VerdictOn(const Job& job) { return JudgeAll(job.AllAhead()).verdict; }

TEST(Verdict, NamesEachKindOfDifference) {
  const auto finding = [](auto member, auto value) {
    Collective usual = AllReduce();
    usual.root = 0;
    Collective odd = usual;
    odd.*member = value;
    return VerdictOn(InOneGroup({{usual}, {odd}})).finding;
  };
  EXPECT_EQ(finding(&Collective::op, "broadcast"), Finding::kDifferentOp);
  EXPECT_EQ(finding(&Collective::dtype, "f16"), Finding::kDifferentType);
  EXPECT_EQ(finding(&Collective::shape, "[5]"), Finding::kDifferentShape);
  EXPECT_EQ(finding(&Collective::reduce_op, "max"), Finding::kDifferentReduceOp);
  EXPECT_EQ(finding(&Collective::root, 1U), Finding::kDifferentRoot);
  EXPECT_EQ(finding(&Collective::shape, ""), Finding::kAgreed);
  EXPECT_EQ(finding(&Collective::source, "other.py:1"), Finding::kAgreed);
}

TEST(Verdict, NamesRanksNodesAndLines) {
  Collective odd = AllReduce();
  odd.shape = "[5]";
  odd.source = "a\nb.py:3";
  EXPECT_EQ(VerdictOn(InOneGroup({{AllReduce()}, {odd}, {AllReduce()}, {AllReduce()}})).message,
            "ranks pass different shapes: collective 1 of \"group 0\"\n"
            "  ranks 0, 2-3: all_reduce f32[4] (sum) at model.py:12, node all_reduce_1\n"
            "  rank 1: all_reduce f32[5] (sum) at a\\012b.py:3, node all_reduce_1");
}

TEST(Verdict, ListsTheRankThatDiffersHoweverManyPartiesThereAre) {
  std::vector<Collectives> by_rank(40, {AllReduce()});
  for (Rank rank = 0; rank < by_rank.size(); ++rank) by_rank[rank][0].node = std::to_string(rank);
  by_rank[33][0].dtype = "f16";
  EXPECT_THAT(VerdictOn(InOneGroup(by_rank)).message, HasSubstr("rank 33: all_reduce f16"));
}

TEST(Verdict, RanksShareAProgramWhoseRootsDifferByGroup) {
  const auto broadcast = [](uint32_t channel, Rank root) {
    return Collectives{{.channel = channel, .op = "broadcast", .root = root}};
  };
  Job job{{{"a", {0, 1}}, {"b", {2, 3}}},
          {broadcast(0, 0), broadcast(0, 0), broadcast(1, 2), broadcast(1, 2)}};
  EXPECT_EQ(VerdictOn(job).finding, Finding::kAgreed);
  job.by_rank[3] = broadcast(1, 3);
  const std::vector<Report> reports = job.AllAhead();
  EXPECT_EQ(reports[0].program, reports[3].program);
  EXPECT_EQ(JudgeAll(reports).verdict.message,
            "ranks name different roots: collective 1 of \"b\"\n"
            "  rank 2: broadcast with root 2\n"
            "  rank 3: broadcast with root 3");
}

TEST(Folding, RanksWithOneProgramPlayAsOne) {
  const Job job{{{"a", {0, 1}}, {"b", {2, 3}}, {"c", {4, 5}}},
                {{AllReduce(0)},
                 {AllReduce(0)},
                 {AllReduce(1)},
                 {AllReduce(1)},
                 {AllReduce(2), AllReduce(2)},
                 {AllReduce(2), AllReduce(2)}}};
  const std::vector<Report> reports = job.AllAhead();
  std::vector<const Report*> pointers(reports.size());
  std::iota(pointers.begin(), pointers.end(), reports.data());
  const Folding folding = Fold(Lineup(pointers));
  EXPECT_THAT(folding.members, ElementsAre(0, 4));
  EXPECT_THAT(folding.lines, ElementsAre(0, 0, 2));
}

TEST(Verdict, AnExtraCollectiveIsToldFromADifferentOne) {
  const Collective extra{.op = "broadcast"};
  EXPECT_EQ(VerdictOn(InOneGroup({{extra, AllReduce()}, {AllReduce()}})).finding,
            Finding::kMissingCollective);
}

TEST(Verdict, ACollectiveIsMissingOnlyOnceItsRankHasFinished) {
  const Job job = InOneGroup({{AllReduce(), AllReduce()}, {AllReduce()}});
  std::vector<Report> reports = job.AllAhead();
  const Judgement early = JudgeAll(reports);
  EXPECT_EQ(early.verdict.finding, Finding::kUndecided);
  EXPECT_THAT(early.cleared, ElementsAre(1, 1));
  reports.push_back(job.ReportOf(1, Moment::kFinished, 1, 1));
  const Verdict late = JudgeAll(reports).verdict;
  EXPECT_EQ(late.finding, Finding::kMissingCollective);
  EXPECT_THAT(late.message, HasSubstr("rank 1: finished without it"));
}

TEST(Verdict, ARankThatHasNotReportedLeavesItOpen) {
  const Judgement judgement =
      JudgeAll({InOneGroup({{AllReduce()}, {AllReduce()}}).ReportOf(0, Moment::kAhead, 0, 1)});
  EXPECT_EQ(judgement.verdict.finding, Finding::kUndecided);
  EXPECT_THAT(judgement.verdict.message, HasSubstr("rank 1: no report at all"));
  EXPECT_THAT(judgement.cleared, ElementsAre(0));
}

TEST(Verdict, TwoSendsDoNotMeet) {
  const Collective send{.op = "send"};
  const std::vector<Channel> link = {{.name = "link", .ranks = {0, 1}, .point_to_point = true}};
  EXPECT_EQ(VerdictOn({link, {{send}, {send}}}).finding, Finding::kUnmatchedTransfer);
  EXPECT_EQ(VerdictOn({link, {{send}, {{.op = "recv"}}}}).finding, Finding::kAgreed);
}

TEST(Verdict, ACycleAcrossGroupsUnlessOneRankDoesNotWait) {
  Job job{{{"a", {0, 1}}, {"b", {1, 2}}, {"c", {0, 2}}},
          {{AllReduce(0), AllReduce(2)}, {AllReduce(1), AllReduce(0)}, {AllReduce(2), AllReduce(1)}}};
  const Verdict verdict = VerdictOn(job);
  EXPECT_EQ(verdict.finding, Finding::kWaitCycle);
  EXPECT_THAT(verdict.message, HasSubstr("rank 0: waits for rank 1 in collective 1 of \"a\""));
  EXPECT_EQ(verdict.parties.size(), 3);
  job.by_rank[2][0].overlap = 1;
  EXPECT_EQ(VerdictOn(job).finding, Finding::kAgreed);
}

TEST(Verdict, WhatWasAnnouncedAndNeverIssuedIsTakenBack) {
  const Collective other{.op = "broadcast"};
  const Job announced = InOneGroup({{AllReduce(), other}, {}});
  const Job actual = InOneGroup({{AllReduce(), AllReduce()}, {AllReduce(), AllReduce()}});
  EXPECT_EQ(JudgeAll({announced.ReportOf(0, Moment::kAhead, 0, 2), actual.ReportOf(0, Moment::kAhead, 1, 2),
                      actual.ReportOf(1, Moment::kAhead, 0, 2)})
                .verdict.finding,
            Finding::kAgreed);
}

TEST(Difference, IsTheFirstCollectiveThatTwoRanksDoNotShare) {
  const std::vector<Report> reports =
      InOneGroup({{AllReduce(), AllReduce()}, {AllReduce(), {.op = "barrier"}}}).AllAhead();
  const Lineup lineup(std::vector{reports.data(), &reports[1]});
  const Difference difference = FindFirstDifference(lineup, lineup.members()[0], lineup.members()[1]);
  EXPECT_EQ(difference.agreed, 1);
  EXPECT_THAT(Describe(lineup, difference, {0, 1}),
              HasSubstr("rank 1: collective 2 of \"group 0\": barrier"));
}

TEST(Difference, FollowsARankPastWhatItAnnounced) {
  const Job job = InOneGroup({{AllReduce(), AllReduce()}, {AllReduce(), {.op = "barrier"}}});
  const Report announced = job.ReportOf(0, Moment::kAhead, 0, 1);
  const Report stuck = job.ReportOf(0, Moment::kUnderWay, 1, 2);
  const Report other = job.ReportOf(1, Moment::kAhead, 0, 2);
  const Lineup lineup(std::vector{&announced, &stuck, &other});
  EXPECT_EQ(FindFirstDifference(lineup, lineup.members()[0], lineup.members()[1]).agreed, 1);
}

TEST(Report, BadOnesAreRefusedWithTheCause) {
  const auto error = [](auto change) {
    Report report = InOneGroup({{AllReduce()}, {}}).ReportOf(0, Moment::kAhead, 0, 1);
    change(report);
    return ErrorOf(Validate(report));
  };
  EXPECT_EQ(error([](Report&) {}), "");
  EXPECT_THAT(error([](Report& r) { r.rank = 2; }), HasSubstr("outside a world of 2"));
  EXPECT_THAT(error([](Report& r) { r.channels.clear(); }), HasSubstr("channel 0 is not listed"));
  EXPECT_THAT(
      error([](Report& r) { r.channels[0].channel = std::make_shared<const Channel>(Channel{"g", {1, 0}}); }),
      HasSubstr("ascending"));
  EXPECT_THAT(
      error([](Report& r) { r.channels.push_back({std::make_shared<const Channel>(Channel{"group 0"})}); }),
      HasSubstr("listed twice"));
}

// The reader takes a report apart by itself, so protobuf's parser is the oracle.
TEST(Report, DamagedBytesReadAsProtobufReadsThem) {
  Collective rooted = AllReduce();
  rooted.root = 1;
  v1::RankReport whole;
  ToProto(InOneGroup({{rooted, AllReduce(), rooted}, {}}).ReportOf(0, Moment::kAhead, 0, 3), whole);
  ReportReader reader;
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string bytes = whole.SerializeAsString();
    bytes[random() % bytes.size()] = static_cast<char>(random() % 128);
    const StatusOr<Report> report = reader.Read({bytes});
    if (!report.ok()) continue;
    ++accepted;
    v1::RankReport expected;
    ASSERT_TRUE(expected.ParseFromString(bytes));
    expected.DiscardUnknownFields();
    v1::RankReport read;
    ToProto(*report, read);
    ASSERT_EQ(read.SerializeAsString(), expected.SerializeAsString());
  }
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace graphkiln::ranks
