// Compiles each distinct request once: equal ones in flight are merged, and finished ones are kept in memory,
// behind that on disk, and behind that in the replicas' shared store.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "core/base/status.h"
#include "server/parts/cache_types.h"
#include "server/parts/disk_cache.h"
#include "server/parts/lru.h"
#include "server/store/shared_store.h"

namespace graphkiln {

// Thread-safe. When memory is full, the caller who holds the most loses the results that were least recently
// used. Failures are not kept.
class ResultCache {
 public:
  using Outcome = StatusOr<std::shared_ptr<const CachedResult>>;

  struct Delivery {
    CacheSource source = CacheSource::kMiss;
    MissReason reason = MissReason::kNone;
    Outcome outcome = absl::UnknownError("");
    bool from_disk = false;
    Status stored;  // Why a new result is not on disk.
  };

  // Neither may throw. A compile is told to stop once every request that waits for it has been.
  using Compile = std::function<Outcome(const std::stop_token&)>;
  using Deliver = std::function<void(const Delivery&)>;

  // `disk` and `store` may be null, and otherwise outlive the cache.
  explicit ResultCache(size_t max_bytes, DiskCache* disk = nullptr, SharedStore* store = nullptr)
      : is_on_(max_bytes > 0 || disk != nullptr || store != nullptr),
        disk_(disk),
        store_(store),
        results_(max_bytes) {}

  bool is_on() const { return is_on_; }
  size_t bytes() const;
  size_t bytes_of(const std::string& caller) const;
  size_t evictions() const;

  // Calls `deliver` once. If the key is being compiled, this returns at once, and the thread that compiles it
  // delivers: so no thread waits, and a caller that goes away takes nothing from the others. If another
  // replica is compiling it, one thread waits for that in place of compiling, after `before_waiting`.
  void Get(
      const CacheKey& key, CacheMode mode, const std::stop_token& stop, const Compile& compile,
      const Deliver& deliver, const std::function<void()>& before_waiting = [] {});

  // The same if the result is in memory or being compiled, which never takes long. Otherwise false.
  bool GetIfAtHand(const CacheKey& key, const std::stop_token& stop, const Deliver& deliver);
  // A hit, from wherever results are kept. It neither compiles nor waits for a compile.
  std::optional<Delivery> Lookup(const CacheKey& key);

  // For what is not compiled here. Find gives null on a miss, and Put why the result is not on disk.
  std::shared_ptr<const CachedResult> Find(const CacheKey& key);
  Status Put(const CacheKey& key, CachedResult result);

  // Of memory and disk. What is being compiled meanwhile is not kept either.
  StatusOr<Purged> Purge();

 private:
  struct Flight;

  // Unlocks if it gives true.
  bool HitOrJoin(const CacheKey& key, const std::stop_token& stop, const Deliver& deliver,
                 std::unique_lock<std::mutex>& lock);
  void Watch(const std::string& key, const std::shared_ptr<Flight>& flight, const std::stop_token& stop);
  // With an empty `compile`, it only looks.
  Delivery Produce(
      const CacheKey& key, CacheMode mode, const std::stop_token& stop, const Compile& compile,
      const std::function<void()>& before_waiting = [] {});
  void Land(const std::string& key, const Flight& flight);

  const bool is_on_;
  DiskCache* const disk_;
  SharedStore* const store_;
  std::atomic<size_t> purges_ = 0;  // Counts their starts and their ends.
  mutable std::mutex mutex_;        // Guards all below, and each flight.
  Lru<std::shared_ptr<const CachedResult>> results_;
  std::map<std::string, std::shared_ptr<Flight>> flights_;
};

}  // namespace graphkiln
