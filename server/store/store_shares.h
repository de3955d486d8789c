// Makes room in the shared store before the store does, since that knows nothing of callers.
//
// There is no index, which could drift or be evicted. When the store is nearly full, a writer lists all
// entries and frees a tenth of it, so a listing is paid for by the many writes that follow.
#pragma once

#include <atomic>

#include "server/store/redis_pool.h"
#include "server/store/seal.h"

namespace graphkiln {

struct StoreLevel {
  size_t used_bytes = 0;
  size_t max_bytes = 0;  // 0 for no limit.

  static StoreLevel From(const std::string& memory_info);
};

// Thread-safe.
class StoreShares {
 public:
  // An entry's content ends in its owner's tag.
  static constexpr size_t kTagLength = 8;

  // Both outlive it.
  StoreShares(RedisPool& pool, const Seal& seal) : pool_(pool), seal_(seal) {}

  std::string TagOf(std::string_view caller) const;
  // Evicts the least recently used entries of those who hold the most. False if the bytes would fit only at
  // the cost of callers who hold less.
  bool MakeRoom(size_t bytes, const std::string& tag);

  size_t evictions() const { return evictions_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::string name;
    std::string tag;
    size_t bytes = 0;
    int64_t milliseconds_left = 0;  // Each use starts them anew.
  };

  StatusOr<std::vector<Entry>> List();
  StatusOr<bool> Sweep(StoreLevel level, size_t bytes, const std::string& tag);

  RedisPool& pool_;
  const Seal& seal_;
  std::atomic<size_t> evictions_ = 0;
  std::atomic<bool> can_sweep_ = true;  // If not, the store's own policy decides.
  std::mutex sweep_mutex_;
  Clock::time_point next_sweep_;  // Guarded by sweep_mutex_.
};

// Gives `take` the names of all entries, of any build and generation, a page at a time.
Status ScanEntries(RedisPool& pool, const Seal& seal, std::chrono::seconds limit,
                   const std::function<Status(std::vector<std::string>)>& take);

}  // namespace graphkiln
