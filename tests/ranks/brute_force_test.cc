// Holds the rank check against a simulator that is too plain to be wrong.
#include <map>

#include "tests/ranks/programs.h"
#include "tests/support/testing.h"

namespace graphkiln::ranks {
namespace {

constexpr uint32_t kSeeds = 3000;

// Offers every rank a step, again and again, until none can take one.
class BruteForce {
 public:
  // With `helpful_end`, a rank at the end of its list goes on to whatever the others need.
  BruteForce(const Program& program, bool helpful_end)
      : program_(program), helpful_end_(helpful_end), issued_(program.by_rank.size()), done_(issued_.size()) {
    for (bool moved = true; moved;) {
      moved = false;
      for (Rank rank = 0; rank < issued_.size(); ++rank) moved |= Step(rank);
    }
  }

  bool AllMeet() const {
    for (Rank rank = 0; rank < issued_.size(); ++rank) {
      for (size_t i = 0; i < program_.by_rank[rank].size(); ++i) {
        if (!IsMet(rank, i)) return false;
      }
    }
    return true;
  }

  bool MeetsMismatch() const {
    for (Rank rank = 0; rank < issued_.size(); ++rank) {
      for (size_t i = 0; i < issued_[rank]; ++i) {
        const Collective& own = program_.by_rank[rank][i];
        const Channel& channel = program_.channels[own.channel];
        for (const Rank peer : channel.ranks) {
          const Collective* theirs = Counterpart(rank, i, peer);
          if (IsMet(rank, i) && theirs != nullptr &&
              (theirs->shape != own.shape || (!channel.point_to_point && theirs->op != own.op)))
            return true;
        }
      }
    }
    return false;
  }

 private:
  bool Step(Rank rank) {
    const Collectives& own = program_.by_rank[rank];
    for (size_t i = 0; i < issued_[rank]; ++i) {
      if (i + own[i].overlap < issued_[rank] && !IsMet(rank, i)) return false;
    }
    if (done_[rank]) return false;
    if (issued_[rank] == own.size()) {
      done_[rank] = true;
    } else {
      ++issued_[rank];
    }
    return true;
  }

  const Collective* Counterpart(Rank rank, size_t index, Rank peer) const {
    const Collectives& own = program_.by_rank[rank];
    auto before = std::ranges::count(std::span(own).first(index), own[index].channel, &Collective::channel);
    for (const Collective& theirs : std::span(program_.by_rank[peer]).first(issued_[peer])) {
      if (theirs.channel == own[index].channel && before-- == 0) return &theirs;
    }
    return nullptr;
  }

  bool IsMet(Rank rank, size_t index) const {
    return std::ranges::all_of(
        program_.channels[program_.by_rank[rank][index].channel].ranks, [&](Rank peer) {
          return Counterpart(rank, index, peer) != nullptr || (helpful_end_ && done_[peer]);
        });
  }

  const Program& program_;
  const bool helpful_end_;
  std::vector<size_t> issued_;
  std::vector<bool> done_;
};

TEST(RankCheck, AgreesWithBruteForce) {
  std::map<Finding, int> seen;
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    ProgramMaker maker(seed);
    Program program = maker.Correct();
    for (size_t count = maker.Below(3); count > 0; --count) maker.Damage(program);
    const Finding finding = JudgeAll(program.AllAhead()).verdict.finding;
    ++seen[finding];

    const BruteForce hopeful(program, true);
    if (hopeful.MeetsMismatch()) {
      ASSERT_TRUE(IsFault(finding) && finding != Finding::kWaitCycle) << NameOf(finding);
    } else if (!hopeful.AllMeet()) {
      ASSERT_EQ(finding, Finding::kWaitCycle);
    } else {
      ASSERT_EQ(finding, BruteForce(program, false).AllMeet() ? Finding::kAgreed : Finding::kUndecided);
    }
  }
  for (const Finding finding : {Finding::kAgreed, Finding::kUndecided, Finding::kDifferentOp,
                                Finding::kDifferentShape, Finding::kMissingCollective, Finding::kWaitCycle})
    EXPECT_GT(seen[finding], 10) << NameOf(finding);
}

// Graph breaks, uncompiled stretches, slow ranks and forgotten reports all look like this.
TEST(RankCheck, NeverFailsACorrectJobHoweverLittleItReports) {
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    ProgramMaker maker(seed);
    const Program program = maker.Correct();
    std::vector<Report> reports;
    for (Rank rank = 0; rank < program.by_rank.size(); ++rank) {
      const size_t size = program.by_rank[rank].size();
      size_t from = 0;
      while (from < size && maker.Below(6) != 0) {
        const size_t to = from + 1 + maker.Below(size - from);
        if (maker.Below(3) != 0)
          reports.push_back(
              program.ReportOf(rank, maker.Below(4) == 0 ? Moment::kUnderWay : Moment::kAhead, from, to));
        from = to;
      }
      if (from == size && maker.Below(2) == 0)
        reports.push_back(program.ReportOf(rank, Moment::kFinished, size, size));
    }
    const Verdict verdict = JudgeAll(reports).verdict;
    ASSERT_FALSE(IsFault(verdict.finding)) << "seed " << seed << ": " << verdict.message;
  }
}

}  // namespace
}  // namespace graphkiln::ranks
