// Results that outlive the server, a file for each: "<graph>-<options>-<build>.entry", with "-<caller>"
// before the dot if a named caller stored it.
//
// An entry is trusted only if this user owns it and its checksum holds, so a crash or a power cut can lose
// one and never changes one. When the limit is reached, the caller who holds the most loses those that were
// least recently used. Other files are never touched.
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
  // `result` has an order. One that is over its caller's share alone is left out, which is no error.
  Status Store(const CacheKey& key, const CachedResult& result);
  // For a use that was answered from memory.
  void NoteUse(const CacheKey& key);
  Status Purge(Purged& purged);

  size_t bytes() const;
  size_t bytes_of(const std::string& caller) const;
  size_t evictions() const;
  bool is_open_to_others() const { return is_open_to_others_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct File {
    std::string name;
    Clock::time_point next_touch;  // When its time is next brought up to date.
  };

  // The file's name, up to the caller.
  std::string StemOf(const CacheKey& key) const;
  MissReason WhyMissing(const CacheKey& key) const;

  const std::filesystem::path path_;
  const std::string build_;
  bool is_open_to_others_ = false;
  mutable std::mutex mutex_;
  Lru<File> index_;  // By stem. Guarded by mutex_.
};

}  // namespace graphkiln
