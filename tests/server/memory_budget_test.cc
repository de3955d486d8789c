#include "server/parts/memory_budget.h"

#include <thread>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

// What `operator new` does in the program.
Status Allocate(MemoryLease& lease, ptrdiff_t bytes) {
  return lease.Meter({}, [&](const std::stop_token& stop) {
    MemoryLease::metering()->Count(bytes);
    return CheckStop(stop);
  });
}

TEST(MemoryBudget, ALeaseGrowsIntoWhatIsFreeAndIsStoppedWhereItCannot) {
  MemoryBudget budget(1000);
  MemoryLease ours(budget);
  MemoryLease theirs(budget);
  ASSERT_TRUE(ours.TryGrow(100) && theirs.TryGrow(400));
  EXPECT_TRUE(Allocate(ours, 400).ok());
  EXPECT_GE(budget.load().leased_bytes, 800);
  EXPECT_TRUE(absl::IsCancelled(Allocate(ours, 300)));
  EXPECT_EQ(std::pair(ours.is_outgrown(), ours.peak()), std::pair(true, size_t{700}));
  ours.Release();
  EXPECT_EQ(budget.load().leased_bytes, 400);
}

TEST(MemoryBudget, NotEvenTheOnlyLeaseUsesMoreThanTheLargest) {
  MemoryBudget budget(800);
  MemoryLease lease(budget, 50);
  ASSERT_TRUE(lease.WaitFor(800, {}).ok());
  EXPECT_TRUE(Allocate(lease, 650).ok());
  EXPECT_FALSE(lease.Meter({}, [&](const auto&) { return lease.Expect(1); }).ok());
}

TEST(MemoryBudget, SmallLeasesPassALargeOneButLeaveItItsRoom) {
  MemoryBudget budget(1000);
  MemoryLease running(budget);
  MemoryLease small(budget);
  MemoryLease another(budget);
  ASSERT_TRUE(running.TryGrow(500));
  std::jthread large([&] { EXPECT_TRUE(MemoryLease(budget).WaitFor(800, {}).ok()); });
  while (budget.load().waiting == 0) std::this_thread::yield();
  EXPECT_TRUE(small.TryGrow(150));
  EXPECT_FALSE(another.TryGrow(150));
  running.Release();
  large.join();
}

TEST(MemoryBudget, AWaitEndsWhenNobodyWantsTheWork) {
  MemoryBudget budget(1000);
  MemoryLease running(budget);
  ASSERT_TRUE(running.TryGrow(1));
  std::jthread waiter([&](const std::stop_token& stop) {
    EXPECT_TRUE(absl::IsCancelled(MemoryLease(budget).WaitFor(1000, stop)));
  });
  while (budget.load().waiting == 0) std::this_thread::yield();
  waiter = {};
  EXPECT_THAT(budget.load(), testing::FieldsAre(1, 0));
}

}  // namespace
}  // namespace graphkiln
