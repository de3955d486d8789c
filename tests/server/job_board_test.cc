#include "server/parts/job_board.h"

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

using namespace std::chrono_literals;
using ranks::Finding;

ranks::Report ReportOf(ranks::Rank rank, const std::string& op, ranks::Rank world_size = 2) {
  return {.rank = rank,
          .world_size = world_size,
          .channels = {{.name = "all"}},
          .collectives = std::make_shared<const ranks::Collectives>(1, ranks::Collective{.op = op})};
}

class JobBoardTest : public testing::Test {
 protected:
  Finding Post(const std::string& job, ranks::Rank rank, const std::string& op) {
    EXPECT_EQ(ErrorOf(board_.Add({job}, ReportOf(rank, op))), "");
    return board_.Ask({job}, rank, false).verdict->finding;
  }

  static constexpr size_t kMaxBytes = 50'000;
  JobBoard::Clock::time_point now_;
  JobBoard board_{{.max_bytes = kMaxBytes, .expiry = 60s}, [this] { return now_; }};
};

TEST_F(JobBoardTest, JobsAreApartAndAFaultStays) {
  EXPECT_EQ(Post("one", 0, "all_reduce"), Finding::kUndecided);
  EXPECT_EQ(Post("two", 1, "broadcast"), Finding::kUndecided);
  EXPECT_EQ(Post("two", 0, "broadcast"), Finding::kAgreed);
  EXPECT_EQ(board_.Ask({"two"}, 1, true).cleared, 1);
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
  board_.Ask({"busy"}, 0, true);
  now_ += 40s;
  EXPECT_EQ(Post("busy", 1, "broadcast"), Finding::kDifferentOp);
  EXPECT_EQ(board_.job_count(), 1);
  EXPECT_EQ(Post("quiet", 1, "broadcast"), Finding::kUndecided);
}

TEST_F(JobBoardTest, MemoryIsBounded) {
  for (int i = 0; i < 500; ++i) {
    Post(std::to_string(i % 50), 0, std::to_string(i));
    ASSERT_LE(board_.bytes(), kMaxBytes);
  }
  now_ += 61s;
  board_.Ask({"0"}, 0, false);
  EXPECT_EQ(board_.bytes(), 0);
  EXPECT_THAT(ErrorOf(board_.Add({"big"}, ReportOf(0, std::string(kMaxBytes, 'x')))),
              HasSubstr("over the limit"));
}

TEST_F(JobBoardTest, AJobHasOneWorldSize) {
  Post("job", 0, "all_reduce");
  EXPECT_THAT(ErrorOf(board_.Add({"job"}, ReportOf(1, "all_reduce", 3))), HasSubstr("others said 2"));
}

}  // namespace
}  // namespace graphkiln
