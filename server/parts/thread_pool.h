// A fixed number of threads behind a fair, bounded queue.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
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

  // For a task: calls work(0) to work(count - 1), with the help of threads that have no request to take, and
  // returns when all have. `work` does not throw.
  void Share(size_t count, const std::function<void(size_t)>& work);

  // Accepts no more, and returns when all that was accepted is done. For one thread to call.
  void Drain();

  PoolLoad load() const;

 private:
  struct Shared {
    const std::function<void(size_t)>& work;
    size_t count = 0;
    size_t taken = 0;
    size_t done = 0;
  };

  void Help(Shared& shared, std::unique_lock<std::mutex>& lock);
  void Work();
  void WorkAsSpare();
  bool NeedsSpare() const;

  const size_t thread_count_;
  mutable std::mutex mutex_;  // Guards all below but the threads.
  std::condition_variable wake_;
  std::condition_variable wake_spare_;
  std::condition_variable shared_done_;
  FairQueue queue_;
  std::list<Shared*> shared_;            // Those with work that nobody has taken.
  std::multiset<size_t> running_bytes_;  // Without the spare thread's.
  std::chrono::duration<double, std::milli> usual_time_{};
  bool draining_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace graphkiln
