// Connections to the store, which requests use only while it is known to be well.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "server/store/redis_connection.h"

namespace graphkiln {

struct RedisTraffic {
  size_t exchanges = 0;  // Of requests, and not of probes.
  std::chrono::duration<double> time{};
  size_t failures = 0;  // Of both.
};

// Thread-safe. An error that the store gives is a failure, unless it only says that the store is full or that
// a key holds another type.
class RedisPool {
 public:
  explicit RedisPool(StoreOptions options) : options_(std::move(options)) {}

  // For requests. It fails at once unless the store is up. Each failure of its own makes it leave the store
  // alone for a while, since a store that passes probes may still stall on entries.
  StatusOr<RedisReplies> Exchange(const RedisCommands& commands);

  // For one thread, which has a connection of its own. Only this reads the options' files and asks DNS, which
  // can take long. The store is up once it has succeeded.
  StatusOr<RedisReplies> Probe(const RedisCommands& commands);

  // Why the store is not up.
  Status state() const;
  RedisTraffic traffic() const;

 private:
  using Clock = std::chrono::steady_clock;

  Status Reconnect();
  void NoteFailure(const Status& failure);

  const StoreOptions options_;
  std::optional<RedisConnection> probe_;
  std::shared_ptr<const RedisEndpoint> probed_;
  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable returned_;
  std::shared_ptr<const RedisEndpoint> endpoint_;  // Null unless the store is up.
  Status failure_ = absl::UnavailableError("it has not answered yet");
  bool needs_reconnect_ = true;
  std::vector<RedisConnection> idle_;
  size_t in_use_ = 0;
  Clock::duration rest_{};
  Clock::time_point rest_ends_;
  RedisTraffic traffic_;
};

}  // namespace graphkiln
