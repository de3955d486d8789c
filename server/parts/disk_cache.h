// Results that outlive the server, a file for each: "<graph>-<options>-<build>.entry".
//
// An entry is trusted only if this user owns it and its checksum holds, so a crash or a power cut can lose
// one and never changes one. The least recently used go when the limit is reached; other files are never
// touched.
#pragma once

#include <chrono>
#include <filesystem>
#include <mutex>
#include <variant>

#include "core/base/status.h"
#include "server/parts/cache_types.h"
#include "server/parts/lru.h"

namespace graphkiln {

// Thread-safe. Two threads may read or write at once, and only the index is locked.
class DiskCache {
 public:
  // `build` is a digest of the compiler. Takes over the entries of earlier runs. A directory that cannot be
  // used is reported by each Store.
  DiskCache(const std::filesystem::path& path, size_t max_bytes, std::string build);

  // A damaged entry is removed.
  std::variant<CachedResult, MissReason> Load(const CacheKey& key);
  // `result` has an order. One that is over the limit alone is left out, which is no error.
  Status Store(const CacheKey& key, const CachedResult& result);
  // For a use that was answered from memory.
  void NoteUse(const CacheKey& key);
  Status Purge(Purged& purged);

  size_t bytes() const;
  bool is_open_to_others() const { return is_open_to_others_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::string FileOf(const CacheKey& key) const;
  MissReason WhyMissing(const CacheKey& key) const;

  const std::filesystem::path path_;
  const std::string build_;
  bool is_open_to_others_ = false;
  mutable std::mutex mutex_;
  // By file name: when the file's time is next brought up to date. Guarded by mutex_.
  Lru<Clock::time_point> index_;
};

}  // namespace graphkiln
