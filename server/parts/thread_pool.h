// A fixed number of threads behind a fair, bounded queue.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "server/parts/fair_queue.h"

namespace graphkiln {

struct PoolLimits {
  size_t threads = 1;
  QueueLimits queue;
};

struct PoolLoad {
  size_t running = 0;
  size_t queued = 0;
  size_t queued_bytes = 0;
  // About half of the time that the queue will take, so that those who come back then find it short and not
  // empty.
  std::chrono::milliseconds retry_after{};
};

// Thread-safe. One spare thread takes a small task while all the others are on tasks at least 16 times its
// size, so that huge graphs never hold small ones up.
class ThreadPool {
 public:
  explicit ThreadPool(PoolLimits limits);
  ~ThreadPool() { Drain(); }

  // A task that is accepted will run. Otherwise RESOURCE_EXHAUSTED, or UNAVAILABLE once draining has begun.
  Status Submit(Task task);

  // Accepts no more, and returns when all that was accepted is done. For one thread to call.
  void Drain();

  PoolLoad load() const;

 private:
  void Work();
  void WorkAsSpare();
  bool NeedsSpare() const;

  const size_t thread_count_;
  mutable std::mutex mutex_;  // Guards all below but the threads.
  std::condition_variable wake_;
  std::condition_variable wake_spare_;
  FairQueue queue_;
  std::multiset<size_t> running_bytes_;  // Without the spare thread's.
  std::chrono::duration<double, std::milli> usual_time_{};
  bool draining_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace graphkiln
