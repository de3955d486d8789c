#include "server/parts/thread_pool.h"

#include <algorithm>
#include <utility>

namespace graphkiln {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMuchLarger = 16;
constexpr double kWeightOfLatest = 0.1;

}  // namespace

ThreadPool::ThreadPool(PoolLimits limits, const std::function<void()>& prepare)
    : thread_count_(limits.threads), queue_(limits.queue) {
  for (size_t i = 0; i <= limits.threads; ++i) {
    threads_.emplace_back([this, prepare, is_spare = i == 0] {
      if (prepare) prepare();
      is_spare ? WorkAsSpare() : Work();
    });
  }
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

bool ThreadPool::SubmitIfIdle(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    if (draining_ || running_bytes_.size() + queue_.size() >= thread_count_) return false;
    if (!queue_.Push(std::move(task)).ok()) return false;
  }
  wake_.notify_one();
  return true;
}

void ThreadPool::Share(const std::string& caller, size_t count, const std::function<void(size_t)>& work) {
  size_t taken = 0;
  size_t workers = 1;
  const auto share = [&] {
    const size_t tasks = std::max<size_t>(running_bytes_.size() + queue_.size(), 1);
    return (thread_count_ + tasks - 1) / tasks;
  };
  const auto take_one = [&](std::unique_lock<std::mutex>& lock) {
    const size_t index = taken++;
    lock.unlock();
    work(index);
    lock.lock();
  };
  const auto help = [&] {
    std::unique_lock lock(mutex_);
    ++busy_[caller];
    while (taken < count && workers <= share()) take_one(lock);
    --workers;
    NoteIdle(caller);
  };
  std::vector<std::jthread> helpers;  // They are joined once the lock is free.
  std::unique_lock lock(mutex_);
  while (taken < count) {
    for (; workers < std::min(share(), count - taken); ++workers) helpers.emplace_back(help);
    take_one(lock);
  }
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
  size_t busy = 0;
  for (const auto& [caller, threads] : busy_) busy += threads;
  return {busy, queue_.size(), queue_.bytes(), std::clamp(half, 50ms, 5000ms)};
}

CallerLoad ThreadPool::load_of(const std::string& caller) const {
  const std::scoped_lock lock(mutex_);
  const auto busy = busy_.find(caller);
  return {busy != busy_.end() ? busy->second : 0, queue_.size_of(caller)};
}

bool ThreadPool::NeedsSpare() const {
  const std::optional<size_t> bytes = queue_.NextSmallBytes();
  return bytes && running_bytes_.size() == thread_count_ && *bytes * kMuchLarger <= *running_bytes_.begin();
}

void ThreadPool::Run(Task task, std::unique_lock<std::mutex>& lock) {
  ++busy_[task.caller];
  lock.unlock();
  std::exchange(task.run, {})();  // What it holds is freed without the lock.
  lock.lock();
  NoteIdle(task.caller);
}

void ThreadPool::NoteIdle(const std::string& caller) {
  if (--busy_[caller] == 0) busy_.erase(caller);
}

void ThreadPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return draining_ || queue_.size() > 0; });
    if (queue_.size() == 0) return;
    Task task = queue_.Pop();
    const auto running = running_bytes_.insert(task.bytes);
    if (NeedsSpare()) wake_spare_.notify_one();
    const auto start = std::chrono::steady_clock::now();
    Run(std::move(task), lock);
    usual_time_ += (std::chrono::steady_clock::now() - start - usual_time_) * kWeightOfLatest;
    running_bytes_.erase(running);
  }
}

void ThreadPool::WorkAsSpare() {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_spare_.wait(lock, [&] { return draining_ || NeedsSpare(); });
    if (!NeedsSpare()) return;
    Run(queue_.PopSmall(), lock);
  }
}

}  // namespace graphkiln
