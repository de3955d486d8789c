// A fixed number of threads behind a queue that is bounded in count and in bytes.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "core/base/status.h"

namespace graphkiln {

struct PoolLimits {
  size_t threads = 1;
  size_t queued_jobs = 256;
  size_t queued_bytes = size_t{1} << 30U;
};

// Thread-safe. Jobs start in the order in which they came.
class ThreadPool {
 public:
  // `on_depth` hears each new length of the queue. It runs under the pool's lock.
  explicit ThreadPool(PoolLimits limits, std::function<void(size_t)> on_depth = [](size_t) {});
  ~ThreadPool() { Drain(); }

  // A job that is accepted will run. Otherwise RESOURCE_EXHAUSTED, or UNAVAILABLE once draining has begun.
  Status Submit(size_t bytes, std::function<void()> job);

  // Accepts no more, and returns when all that was accepted is done. For one thread to call.
  void Drain();

 private:
  struct Job {
    size_t bytes;
    std::function<void()> run;
  };

  void Work();

  const PoolLimits limits_;
  const std::function<void(size_t)> on_depth_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> queue_;    // Guarded by mutex_,
  size_t queued_bytes_ = 0;  // as is this,
  bool draining_ = false;    // and this.
  std::vector<std::jthread> threads_;
};

}  // namespace graphkiln
