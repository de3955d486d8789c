// Keeps a replica in step with the shared store: it follows and spreads purges, and reports the store's
// state.
#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include <spdlog/fwd.h>

#include "server/metrics.h"
#include "server/store/shared_store.h"

namespace graphkiln {

// Thread-safe.
class StoreKeeper {
 public:
  struct Hooks {
    // Hears the name of the latest purge, which is the same on all replicas.
    std::function<void(std::string)> name_purge;
    // Empties this replica's own caches.
    std::function<StatusOr<Purged>()> empty_caches;
  };

  // The store and the log outlive it. `cache_dir` may be empty. Waits briefly for the store, so that a
  // replica that was stopped during a purge knows of it before it serves.
  StoreKeeper(SharedStore& store, std::filesystem::path cache_dir, Hooks hooks, spdlog::logger& log);

  // Of this replica, the store, and through that all other replicas.
  StatusOr<Purged> Purge();

  // `keeper` is null on a server without a store.
  static std::vector<Reading> Read(const StoreKeeper* keeper);

 private:
  void Watch(const std::stop_token& stop, std::promise<void> first_check);
  Status CheckIn();
  StatusOr<Purged> Enter(Generation generation);
  void Report();

  SharedStore& store_;
  const std::filesystem::path cache_dir_;
  const Hooks hooks_;
  spdlog::logger& log_;
  std::mutex purge_mutex_;  // Held while the generation changes.
  std::atomic<Generation> generation_;
  // What the log last said. For the watcher alone.
  std::optional<Status> reported_state_;
  size_t reported_rejections_ = 0;
  std::jthread watcher_;
};

}  // namespace graphkiln
