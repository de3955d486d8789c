// How one replica tells the others that it is making an entry, so that they wait for it.
//
// A lease's value is sealed, and has its holder and a count of beats. The store drops it soon after the last
// beat. A waiter trusts neither that nor the value: it waits only while it sees the count go up.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>

#include "server/store/redis_pool.h"
#include "server/store/seal.h"

namespace graphkiln {

// Thread-safe. A lease that is lost, or taken by two, costs a compile and nothing else.
class Leases {
 public:
  // Both outlive it.
  Leases(RedisPool& pool, const Seal& seal) : pool_(pool), seal_(seal) {}

  // Returns when the lease is ours, or there is no use in waiting for it. True if another replica held it.
  // `before_waiting` frees what the holder may in turn be waiting for.
  bool Take(const std::string& name, const std::stop_token& stop,
            const std::function<void()>& before_waiting);
  void Release(const std::string& name);
  // Leaves it to lapse.
  void Abandon(const std::string& name);

  // Beats once for each that we hold. For the pool's probing thread, several times a second.
  Status Renew();

 private:
  struct Beat {
    uint64_t holder = 0;
    uint64_t count = 0;
  };

  std::string Write(const std::string& name, Beat beat) const;
  std::optional<Beat> Read(const std::string& name, std::string value) const;

  RedisPool& pool_;
  const Seal& seal_;
  std::mutex mutex_;
  std::map<std::string, Beat> held_;  // Guarded by mutex_.
};

}  // namespace graphkiln
