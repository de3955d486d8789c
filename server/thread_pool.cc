#include "server/thread_pool.h"

#include <utility>

namespace graphkiln {

ThreadPool::ThreadPool(PoolLimits limits, std::function<void(size_t)> on_depth)
    : limits_(limits), on_depth_(std::move(on_depth)) {
  for (size_t i = 0; i < limits.threads; ++i) threads_.emplace_back([this] { Work(); });
}

Status ThreadPool::Submit(size_t bytes, std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  if (draining_) return absl::UnavailableError("the server is stopping");
  // An empty queue takes a job of any size, which could otherwise never run.
  if (!queue_.empty() &&
      (queue_.size() >= limits_.queued_jobs || queued_bytes_ + bytes > limits_.queued_bytes)) {
    return absl::ResourceExhaustedError(fmt::format(
        "the queue is full, with {} requests of {} bytes; try again later", queue_.size(), queued_bytes_));
  }
  queue_.push_back({bytes, std::move(job)});
  queued_bytes_ += bytes;
  on_depth_(queue_.size());
  wake_.notify_one();
  return OkStatus();
}

void ThreadPool::Drain() {
  {
    const std::scoped_lock lock(mutex_);
    draining_ = true;
  }
  wake_.notify_all();
  threads_.clear();
}

void ThreadPool::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return draining_ || !queue_.empty(); });
    if (queue_.empty()) return;
    const Job job = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= job.bytes;
    on_depth_(queue_.size());
    lock.unlock();
    job.run();
  }
}

}  // namespace graphkiln
