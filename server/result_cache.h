// Compiles each distinct request once: equal ones in flight are merged, and finished ones are kept.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/base/status.h"

namespace graphkiln {

// All that an answer and its flight record need of a compile.
struct CachedResult {
  std::string result;  // A serialised CompileResult.
  std::vector<std::string> warnings;
  std::shared_ptr<const std::string> order;  // Null if the flight recorder is off.
  size_t steps = 0;
};

// Numbered as v1::CacheResult.
enum class CacheSource : uint8_t { kMiss, kHit, kMerged };

// "miss", "hit" or "merged".
std::string_view NameOf(CacheSource source);

// Thread-safe. The least recently used results go when memory is full. Failures are not kept.
class ResultCache {
 public:
  using Outcome = StatusOr<std::shared_ptr<const CachedResult>>;
  using Deliver = std::function<void(CacheSource, const Outcome&)>;

  explicit ResultCache(size_t max_bytes) : max_bytes_(max_bytes) {}

  bool is_on() const { return max_bytes_ > 0; }
  size_t bytes() const;

  // Calls `deliver` once. If the key is being compiled, this returns at once, and the thread that compiles it
  // delivers: so no thread waits, and a caller that goes away takes nothing from the others.
  // Neither function may throw.
  void Get(const std::string& key, const std::function<Outcome()>& compile, Deliver deliver);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const CachedResult> result;
    size_t bytes = 0;
  };

  void Keep(const std::string& key, std::shared_ptr<const CachedResult> result);

  const size_t max_bytes_;
  mutable std::mutex mutex_;  // Guards all below.
  std::list<Entry> entries_;  // The most recently used first.
  absl::flat_hash_map<std::string, std::list<Entry>::iterator> index_;
  absl::flat_hash_map<std::string, std::vector<Deliver>> in_flight_;
  size_t total_bytes_ = 0;
};

}  // namespace graphkiln
