// A fixed number of threads behind a fair, bounded queue.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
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
  size_t busy = 0;  // Threads at work, with the spare one and those that help a task.
  size_t queued = 0;
  size_t queued_bytes = 0;
  // About half of the time that the queue will take, so that those who come back then find it short and not
  // empty.
  std::chrono::milliseconds retry_after{};
};

struct CallerLoad {
  size_t busy = 0;
  size_t queued = 0;
};

// Thread-safe. One spare thread takes a small task while all the others are on tasks at least 16 times its
// size, so that huge graphs never hold small ones up.
class ThreadPool {
 public:
  // Each thread calls `prepare` first, if there is one.
  explicit ThreadPool(PoolLimits limits, const std::function<void()>& prepare = {});
  ~ThreadPool() { Drain(); }

  // A task that is accepted will run. Otherwise RESOURCE_EXHAUSTED, or UNAVAILABLE once draining has begun.
  Status Submit(Task task);
  // Accepts it only if it will start at once.
  bool SubmitIfIdle(Task task);

  // For a task of `caller`: calls work(0) to work(count - 1), and returns when all have. `work` does not
  // throw.
  //
  // A call starts only while the task has fewer under way than its share: the threads, divided among the
  // tasks that run. The helpers are threads of their own, so a new task never waits for one that is stuck.
  void Share(const std::string& caller, size_t count, const std::function<void(size_t)>& work);

  // Accepts no more, and returns when all that was accepted is done. For one thread to call.
  void Drain();

  PoolLoad load() const;
  CallerLoad load_of(const std::string& caller) const;

 private:
  void Run(Task task, std::unique_lock<std::mutex>& lock);
  void NoteIdle(const std::string& caller);
  void Work();
  void WorkAsSpare();
  bool NeedsSpare() const;

  const size_t thread_count_;
  mutable std::mutex mutex_;  // Guards all below but the threads.
  std::condition_variable wake_;
  std::condition_variable wake_spare_;
  FairQueue queue_;
  std::map<std::string, size_t> busy_;   // Threads by caller.
  std::multiset<size_t> running_bytes_;  // Without the spare thread's.
  std::chrono::duration<double, std::milli> usual_time_{};
  bool draining_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace graphkiln
