#include "server/thread_pool.h"

#include <atomic>
#include <latch>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

TEST(ThreadPool, RunsJobsSideBySide) {
  std::latch all_running(3);
  std::atomic<int> done = 0;
  ThreadPool pool({.threads = 3});
  for (int i = 0; i < 3; ++i) {
    ASSERT_TRUE(pool.Submit(1,
                            [&] {
                              all_running.arrive_and_wait();
                              ++done;
                            })
                    .ok());
  }
  pool.Drain();
  EXPECT_EQ(done, 3);
}

TEST(ThreadPool, RefusesPastItsBoundsAndFinishesWhatItTook) {
  std::latch started(1);
  std::latch released(1);
  std::vector<size_t> depths;
  std::vector<int> ran;
  ThreadPool pool({.threads = 1, .queued_jobs = 2, .queued_bytes = 100},
                  [&](size_t depth) { depths.push_back(depth); });
  const auto submit = [&](size_t bytes, int id) {
    return pool.Submit(bytes, [&ran, id] { ran.push_back(id); }).code();
  };
  ASSERT_TRUE(pool.Submit(1000,
                          [&] {
                            started.count_down();
                            released.wait();
                          })
                  .ok());
  started.wait();

  EXPECT_EQ(submit(60, 1), absl::StatusCode::kOk);
  EXPECT_EQ(submit(41, 2), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(submit(40, 3), absl::StatusCode::kOk);
  EXPECT_EQ(submit(0, 4), absl::StatusCode::kResourceExhausted);
  released.count_down();
  pool.Drain();
  EXPECT_EQ(submit(0, 5), absl::StatusCode::kUnavailable);
  EXPECT_THAT(ran, ElementsAre(1, 3));
  EXPECT_THAT(depths, ElementsAre(1, 0, 1, 2, 1, 0));
}

}  // namespace
}  // namespace graphkiln
