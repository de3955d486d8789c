#include "server/parts/job_board.h"

#include <thread>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

using namespace std::chrono_literals;
using ranks::Finding;

ranks::Report ReportOf(ranks::Rank rank, const std::string& op, ranks::Rank world_size = 2) {
  return {.rank = rank,
          .world_size = world_size,
          .channels = {{std::make_shared<const ranks::Channel>(ranks::Channel{"all"})}},
          .program = std::make_shared<const ranks::Program>(ranks::Collectives{{.op = op}})};
}

class JobBoardTest : public testing::Test {
 protected:
  Finding Post(const std::string& job, ranks::Rank rank, const std::string& op, ranks::Rank world_size = 2) {
    EXPECT_EQ(ErrorOf(board_.Add({job}, ReportOf(rank, op, world_size))), "");
    return FindingOn(job);
  }

  Finding FindingOn(const std::string& job) {
    board_.Judge({job}, JobBoard::Pace::kAtOnce, [](const Ruling&) {});
    const auto ruling = board_.Look({job}, std::nullopt).ruling;
    return ruling ? ruling->verdict.finding : Finding::kUndecided;
  }

  static constexpr size_t kMaxBytes = 50'000;
  JobBoard::Clock::time_point now_;
  std::map<std::string, int> early_evictions_;
  JobBoard board_{{.max_bytes = kMaxBytes, .expiry = 60s},
                  [this](const Eviction& eviction) {
                    if (eviction.is_early) ++early_evictions_[eviction.owner.name];
                  },
                  [this] { return now_; }};
};

TEST_F(JobBoardTest, TheRanksThatAVerdictWaitsForCountTowardsTheLimit) {
  constexpr ranks::Rank kRanks = 5000;
  for (const char* job : {"one", "two", "three", "four"}) Post(job, 0, "all_reduce", kRanks);
  EXPECT_LE(board_.job_count() * kRanks * sizeof(ranks::Rank), kMaxBytes);
  EXPECT_GT(board_.job_count(), 0U);
}

TEST_F(JobBoardTest, JobsAreApartAndAFaultStays) {
  EXPECT_EQ(Post("one", 0, "all_reduce"), Finding::kUndecided);
  EXPECT_EQ(Post("two", 1, "broadcast"), Finding::kUndecided);
  EXPECT_EQ(Post("two", 0, "broadcast"), Finding::kAgreed);
  EXPECT_EQ(board_.Look({"two"}, 1).ruling->by_rank.at(1).cleared, 1);
  EXPECT_EQ(Post("one", 1, "broadcast"), Finding::kDifferentOp);
  EXPECT_EQ(Post("one", 1, "all_reduce"), Finding::kDifferentOp);
}

TEST_F(JobBoardTest, EachCallerHasJobsOfItsOwn) {
  Post("job", 0, "all_reduce");
  EXPECT_EQ(ErrorOf(board_.Add({"job", "other"}, ReportOf(1, "broadcast", 3))), "");
  EXPECT_EQ(Post("job", 1, "all_reduce"), Finding::kAgreed);
}

TEST_F(JobBoardTest, AQuietJobExpires) {
  Post("quiet", 0, "all_reduce");
  Post("busy", 0, "all_reduce");
  now_ += 40s;
  board_.Look({"busy"}, 0);
  now_ += 40s;
  EXPECT_EQ(Post("busy", 1, "broadcast"), Finding::kDifferentOp);
  EXPECT_EQ(board_.job_count(), 1);
  EXPECT_EQ(Post("quiet", 1, "broadcast"), Finding::kUndecided);
}

TEST_F(JobBoardTest, MemoryIsBounded) {
  for (int i = 0; i < 500; ++i) {
    Post(std::to_string(i / 2 % 50), i % 2, std::to_string(i));
    ASSERT_LE(board_.bytes(), kMaxBytes);
  }
  now_ += 61s;
  board_.Look({"0"}, 0);
  EXPECT_EQ(board_.bytes(), 0);
  EXPECT_THAT(ErrorOf(board_.Add({"big"}, ReportOf(0, std::string(kMaxBytes, 'x')))),
              HasSubstr("over the limit"));
}

TEST_F(JobBoardTest, AJobOverItsSharePushesOutOnlyItsOwn) {
  Post("small", 0, "all_reduce");
  for (ranks::Rank rank = 0; rank < 100; ++rank) Post("large", rank, "all_reduce", 100);
  EXPECT_THAT(board_.Look({"large"}, 0).ruling->verdict.message, HasSubstr("raise its --jobs-max-bytes"));
  EXPECT_THAT(early_evictions_, ElementsAre(testing::Key("large")));
  EXPECT_EQ(Post("small", 1, "broadcast"), Finding::kDifferentOp);
}

TEST_F(JobBoardTest, AFaultOutlastsAFloodOfJobs) {
  Post("faulty", 0, "all_reduce");
  Post("faulty", 1, "broadcast");
  for (int i = 0; i < 100; ++i) Post(std::to_string(i), 0, "all_reduce");
  EXPECT_EQ(FindingOn("faulty"), Finding::kDifferentOp);
}

TEST_F(JobBoardTest, WhatARankHasGonePastGoesBeforeWhatAnotherWaitsFor) {
  Post("job", 0, "all_reduce");
  for (int i = 0; i < 100; ++i) Post("job", 1, "all_reduce");
  EXPECT_EQ(FindingOn("job"), Finding::kAgreed);
  EXPECT_THAT(early_evictions_, IsEmpty());
}

TEST_F(JobBoardTest, AJobHasOneWorldSize) {
  Post("job", 0, "all_reduce");
  EXPECT_THAT(ErrorOf(board_.Add({"job"}, ReportOf(1, "all_reduce", 3))), HasSubstr("others said 2"));
}

TEST(JobBoardThreads, JudgesFindAFaultOnceAndShowItOnlyAfterItIsHandled) {
  constexpr ranks::Rank kRanks = 50;
  JobBoard board({});
  std::atomic<int> faults = 0;
  std::vector<std::jthread> judges(2);
  for (std::jthread& judge : judges) {
    judge = std::jthread([&](const std::stop_token& stop) {
      while (const std::optional<JobId> job = board.AwaitDue(stop))
        board.Judge(*job, JobBoard::Pace::kAny, [&](const Ruling&) { ++faults; });
    });
  }
  for (ranks::Rank rank = 0; rank < kRanks; ++rank)
    ASSERT_TRUE(board.Add({"job"}, ReportOf(rank, rank == kRanks - 1 ? "barrier" : "reduce", kRanks)).ok());
  for (std::shared_ptr<const Ruling> ruling; !ruling || !ruling->is_fault(); std::this_thread::yield())
    ruling = board.Look({"job"}, std::nullopt).ruling;
  EXPECT_EQ(faults, 1);
}

}  // namespace
}  // namespace graphkiln
