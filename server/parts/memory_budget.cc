#include "server/parts/memory_budget.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include <absl/cleanup/cleanup.h>

namespace graphkiln {

MemoryLoad MemoryBudget::load() const {
  const std::scoped_lock lock(mutex_);
  return {leased_, waiting_.size()};
}

// One that is at work goes before all that wait, since its work would be lost.
bool MemoryBudget::CanGrant(const MemoryLease& lease, size_t bytes) const {
  if (leased_ - lease.bytes_ + bytes > bytes_) return false;
  if (lease.bytes_ > 0 || waiting_.empty() || waiting_.front().first == &lease) return true;
  const auto [first, wanted] = waiting_.front();
  size_t ahead_of_turn = bytes;
  for (const MemoryLease* other : holding_) ahead_of_turn += other->turn_ > first->turn_ ? other->bytes_ : 0;
  return ahead_of_turn + wanted <= bytes_;
}

bool MemoryLease::TryGrow(size_t bytes) {
  if (bytes <= bytes_) return true;
  const std::scoped_lock lock(budget_.mutex_);
  if (!budget_.CanGrant(*this, bytes)) return false;
  if (bytes_ == 0) turn_ = ++budget_.turns_;
  Take(bytes);
  return true;
}

Status MemoryLease::WaitFor(size_t bytes, const std::stop_token& stop) {
  Release();
  std::unique_lock lock(budget_.mutex_);
  turn_ = ++budget_.turns_;
  const auto place = budget_.waiting_.emplace(budget_.waiting_.end(), this, bytes);
  if (budget_.changed_.wait(lock, stop, [&] { return budget_.CanGrant(*this, bytes); })) Take(bytes);
  budget_.waiting_.erase(place);
  budget_.changed_.notify_all();
  return CheckStop(stop);
}

void MemoryLease::Take(size_t bytes) {
  if (bytes_ == 0) budget_.holding_.push_back(this);
  budget_.leased_ += bytes - std::exchange(bytes_, bytes);
}

void MemoryLease::Shrink() {
  const auto used = static_cast<size_t>(std::max<ptrdiff_t>(used_, 1));
  if (used >= bytes_) return;
  const std::scoped_lock lock(budget_.mutex_);
  budget_.leased_ -= std::exchange(bytes_, used) - used;
  budget_.changed_.notify_all();
}

void MemoryLease::Release() {
  // Or each thread would keep the memory of the largest graph that it has ever had.
  constexpr size_t kWorthTrimming = size_t{32} << 20U;
  if (std::exchange(peak_, 0) > kWorthTrimming) malloc_trim(0);
  used_ = held_;
  is_outgrown_ = false;
  if (bytes_ == 0) return;
  const std::scoped_lock lock(budget_.mutex_);
  budget_.leased_ -= std::exchange(bytes_, 0);
  budget_.holding_.remove(this);
  budget_.changed_.notify_all();
}

Status MemoryLease::Meter(const std::stop_token& stop,
                          const std::function<Status(const std::stop_token&)>& work) {
  stop_ = std::stop_source();
  const std::stop_callback pass_on(stop, [this] { stop_.request_stop(); });
  current = this;
  const absl::Cleanup end = [] { current = nullptr; };
  return work(stop_.get_token());
}

Status MemoryLease::Expect(size_t bytes) {
  if (current != this) return OkStatus();
  Reach(std::max<ptrdiff_t>(used_, 0) + bytes);
  return CheckStop(stop_.get_token());
}

// It runs inside `operator new`, and so neither allocates nor throws.
void MemoryLease::Reach(size_t bytes) {
  peak_ = std::max(peak_, bytes);
  const size_t largest = budget_.largest();
  if (is_outgrown_ || bytes <= std::min(bytes_, largest)) return;
  if (bytes <= largest && TryGrow(std::min(bytes + bytes / 8, largest))) return;
  is_outgrown_ = true;
  stop_.request_stop();
}

}  // namespace graphkiln
