#pragma once

#include <algorithm>
#include <memory>
#include <mutex>

#include <absl/container/flat_hash_map.h>

namespace graphkiln {

// Finds a value that is still in use somewhere, so that equal ones can be one. It keeps none alive.
// Thread-safe.
template <typename Value>
class Interner {
 public:
  // Null unless the value with that hash passes `is_equal`.
  std::shared_ptr<const Value> Find(size_t hash, const auto& is_equal) const {
    std::unique_lock lock(mutex_);
    const auto found = by_hash_.find(hash);
    std::shared_ptr<const Value> value = found != by_hash_.end() ? found->second.lock() : nullptr;
    lock.unlock();
    return value && is_equal(*value) ? value : nullptr;
  }

  // Gives `value`, or an equal one that another thread has added meanwhile.
  std::shared_ptr<const Value> Add(size_t hash, std::shared_ptr<const Value> value, const auto& is_equal) {
    const std::scoped_lock lock(mutex_);
    if (by_hash_.size() >= next_sweep_) {
      absl::erase_if(by_hash_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = std::max(kFirstSweep, 2 * by_hash_.size());
    }
    std::weak_ptr<const Value>& known = by_hash_[hash];
    if (std::shared_ptr<const Value> other = known.lock(); other && is_equal(*other)) return other;
    known = value;
    return value;
  }

 private:
  static constexpr size_t kFirstSweep = 64;

  mutable std::mutex mutex_;  // Guards all below.
  absl::flat_hash_map<size_t, std::weak_ptr<const Value>> by_hash_;
  size_t next_sweep_ = kFirstSweep;
};

}  // namespace graphkiln
