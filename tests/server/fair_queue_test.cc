#include "server/parts/fair_queue.h"

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

// How many of that many the queue takes.
size_t Flood(FairQueue& queue, const Task& task, size_t count) {
  size_t taken = 0;
  for (size_t i = 0; i < count; ++i) taken += queue.Push(task).ok() ? 1 : 0;
  return taken;
}

std::string JobsOfNext(FairQueue& queue, size_t count) {
  std::string jobs;
  for (size_t i = 0; i < count; ++i) jobs += queue.Pop().job;
  return jobs;
}

TEST(FairQueue, IsBoundedInCountAndInBytes) {
  FairQueue queue({.requests = 3, .bytes = 100});
  EXPECT_TRUE(queue.Push({.job = "a", .bytes = 1000}).ok());
  queue.Pop();
  EXPECT_TRUE(queue.Push({.job = "a", .bytes = 60}).ok());
  EXPECT_THAT(ErrorOf(queue.Push({.job = "b", .bytes = 41})), HasSubstr("the queue is full"));
  EXPECT_TRUE(queue.Push({.job = "b", .bytes = 20}).ok());
  EXPECT_TRUE(queue.Push({.job = "c"}).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(queue.Push({.job = "d"})));
  EXPECT_EQ(std::pair(queue.size(), queue.bytes()), std::pair(size_t{3}, size_t{80}));
}

TEST(FairQueue, AJobsFloodLeavesRoomAndTurnsForOthers) {
  FairQueue queue({.requests = 90});
  EXPECT_EQ(Flood(queue, {.job = "a"}, 1000), 60);
  EXPECT_EQ(JobsOfNext(queue, 5), "aaaaa");
  EXPECT_EQ(Flood(queue, {.job = "b"}, 2), 2);
  EXPECT_EQ(JobsOfNext(queue, 6), "aabaab");
}

TEST(FairQueue, ManyJobsGainACallerNothing) {
  FairQueue queue({.requests = 100});
  for (int i = 0; i < 1000; ++i) Flood(queue, {.caller = "mallory", .job = std::string(i + 1, 'm')}, 1);
  EXPECT_EQ(queue.size(), 80);
  EXPECT_EQ(Flood(queue, {.caller = "alice", .job = "a"}, 1), 1);
  EXPECT_EQ(JobsOfNext(queue, 2), "ma");
}

TEST(FairQueue, SmallRequestsPassALargeOneButNotForever) {
  constexpr size_t kLarge = 10 * kSmallRequestBytes;
  FairQueue queue({.bytes = 3 * kLarge});
  EXPECT_EQ(Flood(queue, {.bytes = kLarge}, 5), 2);
  size_t passed = 0;
  while (Flood(queue, {.bytes = kSmallRequestBytes}, 1) == 1 && queue.Pop().bytes < kLarge) ++passed;
  EXPECT_THAT(passed, testing::AllOf(testing::Ge(2), testing::Le(10)));
}

}  // namespace
}  // namespace graphkiln
