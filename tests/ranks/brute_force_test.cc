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
  BruteForce(const Job& job, bool helpful_end)
      : job_(job), helpful_end_(helpful_end), issued_(job.by_rank.size()), done_(issued_.size()) {
    for (bool moved = true; moved;) {
      moved = false;
      for (Rank rank = 0; rank < issued_.size(); ++rank) moved |= Step(rank);
    }
  }

  bool AllMeet() const {
    for (Rank rank = 0; rank < issued_.size(); ++rank) {
      for (size_t i = 0; i < job_.by_rank[rank].size(); ++i) {
        if (!IsMet(rank, i)) return false;
      }
    }
    return true;
  }

  bool MeetsMismatch() const {
    for (Rank rank = 0; rank < issued_.size(); ++rank) {
      for (size_t i = 0; i < issued_[rank]; ++i) {
        const Collective& own = job_.by_rank[rank][i];
        const Channel& channel = job_.channels[own.channel];
        for (const Rank peer : channel.ranks) {
          const Collective* theirs = Counterpart(rank, i, peer);
          if (IsMet(rank, i) && theirs != nullptr && Differ(own, *theirs, channel)) return true;
        }
      }
    }
    return false;
  }

  // By rank: how many of its collectives are met before the first that is not.
  std::vector<uint32_t> Cleared() const {
    std::vector<uint32_t> cleared(issued_.size());
    for (Rank rank = 0; rank < issued_.size(); ++rank) {
      while (cleared[rank] < issued_[rank] && IsMet(rank, cleared[rank])) ++cleared[rank];
    }
    return cleared;
  }

 private:
  static bool Differ(const Collective& a, const Collective& b, const Channel& channel) {
    return a.shape != b.shape || (!channel.point_to_point && a.op != b.op) ||
           (a.root && b.root && a.root != b.root);
  }

  bool Step(Rank rank) {
    const Collectives& own = job_.by_rank[rank];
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
    const Collectives& own = job_.by_rank[rank];
    auto before = std::ranges::count(std::span(own).first(index), own[index].channel, &Collective::channel);
    for (const Collective& theirs : std::span(job_.by_rank[peer]).first(issued_[peer])) {
      if (theirs.channel == own[index].channel && before-- == 0) return &theirs;
    }
    return nullptr;
  }

  bool IsMet(Rank rank, size_t index) const {
    return std::ranges::all_of(job_.channels[job_.by_rank[rank][index].channel].ranks, [&](Rank peer) {
      return Counterpart(rank, index, peer) != nullptr || (helpful_end_ && done_[peer]);
    });
  }

  const Job& job_;
  const bool helpful_end_;
  std::vector<size_t> issued_;
  std::vector<bool> done_;
};

TEST(RankCheck, AgreesWithBruteForce) {
  std::map<Finding, int> seen;
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    JobMaker maker(seed);
    Job job = seed % 3 == 0 ? maker.Symmetric() : maker.Correct();
    for (size_t count = maker.Below(3); count > 0; --count) maker.Damage(job);
    const Judgement judgement = JudgeAll(job.AllAhead());
    const Finding finding = judgement.verdict.finding;
    ++seen[finding];

    const BruteForce hopeful(job, true);
    if (hopeful.MeetsMismatch()) {
      ASSERT_TRUE(IsFault(finding) && finding != Finding::kWaitCycle) << NameOf(finding);
    } else if (!hopeful.AllMeet()) {
      ASSERT_EQ(finding, Finding::kWaitCycle);
    } else {
      const BruteForce sure(job, false);
      ASSERT_EQ(finding, sure.AllMeet() ? Finding::kAgreed : Finding::kUndecided);
      ASSERT_EQ(judgement.cleared, sure.Cleared());
    }
  }
  for (const Finding finding :
       {Finding::kAgreed, Finding::kUndecided, Finding::kDifferentOp, Finding::kDifferentShape,
        Finding::kDifferentRoot, Finding::kMissingCollective, Finding::kWaitCycle})
    EXPECT_GT(seen[finding], 10) << NameOf(finding);
}

// Graph breaks, uncompiled stretches, slow ranks and forgotten reports all look like this.
TEST(RankCheck, NeverFailsACorrectJobHoweverLittleItReports) {
  for (uint32_t seed = 0; seed < kSeeds; ++seed) {
    JobMaker maker(seed);
    const Job job = maker.Correct();
    std::vector<Report> reports;
    for (Rank rank = 0; rank < job.by_rank.size(); ++rank) {
      const size_t size = job.by_rank[rank].size();
      size_t from = 0;
      while (from < size && maker.Below(6) != 0) {
        const size_t to = from + 1 + maker.Below(size - from);
        if (maker.Below(3) != 0)
          reports.push_back(
              job.ReportOf(rank, maker.Below(4) == 0 ? Moment::kUnderWay : Moment::kAhead, from, to));
        from = to;
      }
      if (from == size && maker.Below(2) == 0)
        reports.push_back(job.ReportOf(rank, Moment::kFinished, size, size));
    }
    const Verdict verdict = JudgeAll(reports).verdict;
    ASSERT_FALSE(IsFault(verdict.finding)) << "seed " << seed << ": " << verdict.message;
  }
}

}  // namespace
}  // namespace graphkiln::ranks
