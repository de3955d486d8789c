// How a replica that dies tells the others what it was doing: each piece of work has a mark in the store,
// which changes for as long as the replica lives, and goes when the work ends.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <stop_token>

#include "server/store/redis_pool.h"
#include "server/store/seal.h"

namespace graphkiln {

// Thread-safe. A store that is away has no marks.
class CrashMarks {
 public:
  // Both outlive it.
  CrashMarks(RedisPool& pool, const Seal& seal);

  // Each Hold has one Drop. `text` is one line.
  void Hold(const std::string& key, const std::string& text);
  void Drop(const std::string& key);

  // The texts of the marks under these keys whose replicas have fallen silent, which takes seconds to see
  // the first time. A store that plays an old mark again looks the same.
  std::vector<std::string> FindAbandoned(std::span<const std::string> keys, const std::stop_token& stop);

  // For the pool's probing thread, several times a second.
  Status Renew();

 private:
  struct Mark {
    std::string text;
    size_t holds = 0;  // With none, it is yet to be removed from the store.
  };

  std::string NameOf(const std::string& key) const { return seal_.Name("mark", key); }
  std::string ValueOf(const std::string& name, const Mark& mark);
  bool StaysSilent(const std::string& name, const std::string& value, const std::stop_token& stop);

  RedisPool& pool_;
  const Seal& seal_;
  const std::string replica_;
  std::mutex mutex_;  // Guards all below.
  uint64_t beats_ = 0;
  std::map<std::string, Mark> marks_;          // Ours, by name.
  std::map<std::string, std::string> silent_;  // Values that are known to be abandoned, by name.
};

}  // namespace graphkiln
