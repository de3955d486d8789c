#include "server/parts/shares.h"

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

using namespace std::chrono_literals;

// Each job was used a second after the one before.
Shares SharesOf(const std::vector<std::pair<JobId, size_t>>& holdings) {
  Shares shares;
  auto time = Shares::Clock::now() - 1h;
  for (const auto& [job, bytes] : holdings) {
    shares.Set(job, bytes);
    shares.Touch(job, time += 1s);
  }
  return shares;
}

TEST(Shares, AJobOverItsSharePaysAndOtherwiseTheLargest) {
  const Shares shares = SharesOf({{{"small"}, 5}, {{"large"}, 40}, {{"largest"}, 55}});
  EXPECT_EQ(shares.NextToGiveWay({"large"}).name, "large");
  EXPECT_EQ(shares.NextToGiveWay({"small"}).name, "largest");
}

TEST(Shares, AmongManyJobsTheQuietestGoesUntilOneHasAQuarter) {
  Shares shares = SharesOf({{{"a"}, 15}, {{"b"}, 15}, {{"c"}, 15}, {{"d"}, 15}, {{"e"}, 15}, {{"new"}, 24}});
  EXPECT_EQ(shares.NextToGiveWay({"new"}).name, "a");
  shares.Set({"new"}, 26);
  EXPECT_EQ(shares.NextToGiveWay({"new"}).name, "new");
}

TEST(Shares, ACallerGainsNothingByManyJobs) {
  const Shares shares =
      SharesOf({{{"only", "ann"}, 45}, {{"1", "bob"}, 20}, {{"2", "bob"}, 20}, {{"3", "bob"}, 15}});
  EXPECT_EQ(shares.NextToGiveWay({"3", "bob"}).caller, "bob");
  EXPECT_EQ(shares.NextToGiveWay({"only", "ann"}).caller, "bob");
}

TEST(Shares, ACallerThatHasLeftKeepsNoShare) {
  Shares shares = SharesOf({{{"old", "ann"}, 1}, {{"new", "bob"}, 99}});
  shares.Touch({"old", "ann"}, Shares::Clock::now() - std::chrono::days(8));
  EXPECT_EQ(shares.NextToGiveWay({"new", "bob"}).caller, "ann");
}

}  // namespace
}  // namespace graphkiln
