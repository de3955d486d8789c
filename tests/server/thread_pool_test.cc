#include "server/parts/thread_pool.h"

#include <atomic>
#include <latch>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

TEST(ThreadPool, RunsTasksSideBySide) {
  std::latch all_running(3);
  std::atomic<int> done = 0;
  ThreadPool pool({.threads = 3});
  const auto meet = [&] {
    all_running.arrive_and_wait();
    ++done;
  };
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(pool.Submit({.run = meet}).ok());
  pool.Drain();
  EXPECT_EQ(done, 3);
}

TEST(ThreadPool, IdleThreadsTakeAShareOfATasksWork) {
  std::latch three_at_once(3);
  std::vector<int> runs(50);
  std::latch finished(1);
  ThreadPool pool({.threads = 3});
  const auto task = [&] {
    pool.Share("", runs.size(), [&](size_t i) {
      if (i < 3) three_at_once.arrive_and_wait();
      ++runs[i];
    });
    EXPECT_THAT(runs, ::testing::Each(1));
    finished.count_down();
  };
  ASSERT_TRUE(pool.Submit({.run = task}).ok());
  finished.wait();
}

TEST(ThreadPool, StuckHelpersAreCountedAndHoldNoOtherTaskUp) {
  std::latch all_stuck(4);
  std::latch second_has_ended(1);
  std::atomic<int> under_way = 0;
  std::atomic<int> most = 0;
  ThreadPool pool({.threads = 4});
  const auto hang = [&](size_t i) {
    if (i < 4) all_stuck.count_down();
    second_has_ended.wait();
  };
  ASSERT_TRUE(pool.Submit({.caller = "first", .run = [&] { pool.Share("first", 9, hang); }}).ok());
  all_stuck.wait();
  EXPECT_EQ(std::pair(pool.load().busy, pool.load_of("first").busy), std::pair(size_t{4}, size_t{4}));

  std::latch two_at_once(2);
  const auto work = [&](size_t i) {
    if (const int now = ++under_way; now > most) most = now;
    if (i < 2) two_at_once.arrive_and_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    --under_way;
  };
  EXPECT_TRUE(pool.SubmitIfIdle({.run = [&] {
    pool.Share("", 12, work);
    second_has_ended.count_down();
  }}));
  pool.Drain();
  EXPECT_EQ(std::pair(most.load(), pool.load().busy), std::pair(2, size_t{0}));
}

TEST(ThreadPool, RefusesPastItsBoundsAndFinishesWhatItTook) {
  std::latch started(1);
  std::latch released(1);
  std::vector<int> ran;
  ThreadPool pool({.threads = 1, .queue = {.requests = 2}});
  const auto submit = [&](int id) {
    return pool.Submit({.bytes = 10, .run = [&ran, id] { ran.push_back(id); }}).code();
  };
  const auto block = [&] {
    started.count_down();
    released.wait();
  };
  ASSERT_TRUE(pool.Submit({.bytes = 100, .run = block}).ok());
  started.wait();

  EXPECT_THAT(
      (std::vector{submit(1), submit(2), submit(3)}),
      ElementsAre(absl::StatusCode::kOk, absl::StatusCode::kOk, absl::StatusCode::kResourceExhausted));
  EXPECT_THAT(pool.load(), testing::FieldsAre(1, 2, 20, testing::Gt(std::chrono::milliseconds(0))));
  released.count_down();
  pool.Drain();
  EXPECT_EQ(submit(4), absl::StatusCode::kUnavailable);
  EXPECT_THAT(ran, ElementsAre(1, 2));
}

TEST(ThreadPool, ASmallTaskDoesNotWaitForHugeOnes) {
  constexpr size_t kHuge = 4 * kSmallRequestBytes;
  std::latch started(2);
  std::latch small_has_run(1);
  ThreadPool pool({.threads = 2});
  const auto wait_for_small = [&] {
    started.count_down();
    small_has_run.wait();
  };
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(pool.Submit({.bytes = kHuge, .run = wait_for_small}).ok());
  started.wait();
  ASSERT_TRUE(pool.Submit({.bytes = kHuge, .run = [] {}}).ok());
  PoolLoad beside_small;
  const auto small = [&] {
    beside_small = pool.load();
    small_has_run.count_down();
  };
  ASSERT_TRUE(pool.Submit({.bytes = 100, .run = small}).ok());
  pool.Drain();
  EXPECT_THAT(beside_small, testing::FieldsAre(3, 1, kHuge, testing::_));
}

TEST(ThreadPool, RunsEachAcceptedTaskOnceThoughManySubmit) {
  std::atomic<int> accepted = 0;
  std::atomic<int> ran = 0;
  ThreadPool pool({.threads = 2, .queue = {.requests = 8}});
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (size_t i = 0; i < 1000; ++i) {
        if (pool.Submit({.job = std::to_string(i % 3), .bytes = size_t{1} << (i % 24), .run = [&] { ++ran; }})
                .ok())
          ++accepted;
      }
    });
  }
  while (ran < 8) std::this_thread::yield();
  pool.Drain();
  callers.clear();
  EXPECT_EQ(ran, accepted);
}

}  // namespace
}  // namespace graphkiln
