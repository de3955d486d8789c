#include "server/parts/thread_pool.h"

#include <algorithm>
#include <utility>

namespace graphkiln {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMuchLarger = 16;
constexpr double kWeightOfLatest = 0.1;

}  // namespace

ThreadPool::ThreadPool(PoolLimits limits) : thread_count_(limits.threads), queue_(limits.queue) {
  for (size_t i = 0; i < limits.threads; ++i) threads_.emplace_back([this] { Work(); });
  threads_.emplace_back([this] { WorkAsSpare(); });
}

Status ThreadPool::Submit(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    if (draining_) return absl::UnavailableError("the server is stopping");
    GK_RETURN_IF_ERROR(queue_.Push(std::move(task)));
    if (NeedsSpare()) wake_spare_.notify_one();
  }
  wake_.notify_one();
  return OkStatus();
}

void ThreadPool::Share(size_t count, const std::function<void(size_t)>& work) {
  if (count == 0) return;
  Shared shared{work, count};
  std::unique_lock lock(mutex_);
  shared_.push_back(&shared);
  wake_.notify_all();
  while (shared.taken < count) Help(shared, lock);
  shared_done_.wait(lock, [&] { return shared.done == count; });
}

void ThreadPool::Help(Shared& shared, std::unique_lock<std::mutex>& lock) {
  const size_t index = shared.taken++;
  if (shared.taken == shared.count) shared_.remove(&shared);
  lock.unlock();
  shared.work(index);
  lock.lock();
  if (++shared.done == shared.count) shared_done_.notify_all();
}

void ThreadPool::Drain() {
  {
    const std::scoped_lock lock(mutex_);
    draining_ = true;
  }
  wake_.notify_all();
  wake_spare_.notify_one();
  threads_.clear();
}

PoolLoad ThreadPool::load() const {
  const std::scoped_lock lock(mutex_);
  const auto half =
      std::chrono::ceil<std::chrono::milliseconds>(usual_time_ * queue_.size() / (2 * thread_count_));
  return {running_bytes_.size(), queue_.size(), queue_.bytes(), std::clamp(half, 50ms, 5000ms)};
}

bool ThreadPool::NeedsSpare() const {
  const std::optional<size_t> bytes = queue_.NextSmallBytes();
  return bytes && running_bytes_.size() == thread_count_ && *bytes * kMuchLarger <= *running_bytes_.begin();
}

void ThreadPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return draining_ || queue_.size() > 0 || !shared_.empty(); });
    if (queue_.size() == 0 && !shared_.empty()) {
      Help(*shared_.front(), lock);
      continue;
    }
    if (queue_.size() == 0) return;
    const Task task = queue_.Pop();
    const auto running = running_bytes_.insert(task.bytes);
    if (NeedsSpare()) wake_spare_.notify_one();
    lock.unlock();
    const auto start = std::chrono::steady_clock::now();
    task.run();
    lock.lock();
    usual_time_ += (std::chrono::steady_clock::now() - start - usual_time_) * kWeightOfLatest;
    running_bytes_.erase(running);
  }
}

void ThreadPool::WorkAsSpare() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_spare_.wait(lock, [&] { return draining_ || NeedsSpare(); });
    if (!NeedsSpare()) return;
    const Task task = queue_.PopSmall();
    lock.unlock();
    task.run();
    lock.lock();
  }
}

}  // namespace graphkiln
