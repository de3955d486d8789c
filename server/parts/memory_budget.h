// The memory that compiles share. Each leases a part of it, and what it allocates is counted against that.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <utility>

#include "core/base/status.h"

namespace graphkiln {

class MemoryLease;

struct MemoryLoad {
  size_t leased_bytes = 0;
  size_t waiting = 0;
};

// Thread-safe. Leases are granted in order, but a later one may go first if it leaves the first its room.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t bytes) : bytes_(bytes) {}

  size_t bytes() const { return bytes_; }
  // The most that one compile may use. The rest keeps small ones moving beside it.
  size_t largest() const { return bytes_ - bytes_ / 8; }
  MemoryLoad load() const;

 private:
  friend MemoryLease;

  bool CanGrant(const MemoryLease& lease, size_t bytes) const;

  const size_t bytes_;
  mutable std::mutex mutex_;  // Guards all below, and each lease's turn and bytes.
  std::condition_variable_any changed_;
  size_t leased_ = 0;
  uint64_t turns_ = 0;
  std::list<const MemoryLease*> holding_;
  std::list<std::pair<const MemoryLease*, size_t>> waiting_;  // With what each asks for.
};

// For one thread.
class MemoryLease {
 public:
  // `held_bytes` were allocated before, and count throughout.
  explicit MemoryLease(MemoryBudget& budget, size_t held_bytes = 0)
      : budget_(budget), held_(static_cast<ptrdiff_t>(held_bytes)) {}
  MemoryLease(const MemoryLease&) = delete;
  MemoryLease& operator=(const MemoryLease&) = delete;
  ~MemoryLease() { Release(); }

  // Makes it at least so large, if that takes no wait.
  bool TryGrow(size_t bytes);
  // Releases it, and waits until it has that many bytes. With the whole budget, it is the only lease.
  Status WaitFor(size_t bytes, const std::stop_token& stop);
  // Gives back what it does not use.
  void Shrink();
  // For when all that was counted has been freed, or has passed to a cache.
  void Release();

  // Counts what this thread allocates in `work`, and grows to hold it. If it cannot, it `is_outgrown`, and
  // the token that `work` has is stopped, as it also is by `stop`.
  Status Meter(const std::stop_token& stop, const std::function<Status(const std::stop_token&)>& work);
  // Within that work: it is about to need at least so many further bytes. CANCELLED if it cannot have them.
  Status Expect(size_t bytes);

  bool is_outgrown() const { return is_outgrown_; }
  // The most that has been counted or expected since the latest release.
  size_t peak() const { return peak_; }

  // For the program's `operator new` and `operator delete`. Null unless this thread is in Meter.
  static MemoryLease* metering() { return current; }
  void Count(ptrdiff_t bytes) {
    used_ += bytes;
    if (std::cmp_greater(used_, std::min(peak_, bytes_))) Reach(used_);
  }

 private:
  friend MemoryBudget;

  void Reach(size_t bytes);
  void Take(size_t bytes);

  static inline constinit thread_local MemoryLease* current = nullptr;

  MemoryBudget& budget_;
  const ptrdiff_t held_;
  uint64_t turn_ = 0;
  size_t bytes_ = 0;
  ptrdiff_t used_ = held_;  // It may free what others have allocated.
  size_t peak_ = 0;
  bool is_outgrown_ = false;
  std::stop_source stop_{std::nostopstate};
};

}  // namespace graphkiln
