#include "server/store_keeper.h"

#include <condition_variable>

#include <absl/strings/numbers.h>
#include <spdlog/logger.h>

#include "server/parts/private_directory.h"

namespace graphkiln {
namespace {

constexpr std::chrono::milliseconds kCheckPeriod(200);
constexpr std::chrono::milliseconds kPauseAfterFailure(1000);
constexpr std::chrono::seconds kLongestWaitAtStart(2);
// In the cache directory: the purge that its entries are newer than.
constexpr const char* kGenerationFile = "last-purge-1";

// A file that is lost or damaged costs one needless purge.
Generation ReadGeneration(const std::filesystem::path& cache_dir) {
  if (cache_dir.empty()) return 0;
  const StatusOr<PrivateDirectory> directory = PrivateDirectory::Open(cache_dir);
  const std::string text = directory.ok() ? directory->Read(kGenerationFile, 17).value_or("") : "";
  Generation generation = 0;
  return absl::SimpleAtoi(text, &generation) ? generation : 0;
}

Status WriteGeneration(const std::filesystem::path& cache_dir, Generation generation) {
  if (cache_dir.empty()) return OkStatus();
  GK_ASSIGN_OR_RETURN(const PrivateDirectory directory, PrivateDirectory::Open(cache_dir));
  directory.Remove(kGenerationFile);
  return directory.WriteNew(kGenerationFile, fmt::format("{}\n", generation));
}

}  // namespace

StoreKeeper::StoreKeeper(SharedStore& store, std::filesystem::path cache_dir, Hooks hooks,
                         spdlog::logger& log)
    : store_(store),
      cache_dir_(std::move(cache_dir)),
      hooks_(std::move(hooks)),
      log_(log),
      generation_(ReadGeneration(cache_dir_)) {
  if (generation_ > 0) hooks_.name_purge(std::to_string(generation_));
  store_.Enter(generation_);
  std::promise<void> first_check;
  const std::future<void> checked = first_check.get_future();
  watcher_ = std::jthread(std::bind_front(&StoreKeeper::Watch, this), std::move(first_check));
  checked.wait_for(kLongestWaitAtStart);
}

void StoreKeeper::Watch(const std::stop_token& stop, std::promise<void> first_check) {
  Status checked = CheckIn();
  first_check.set_value();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  while (!timer.wait_for(lock, stop, checked.ok() ? kCheckPeriod : kPauseAfterFailure,
                         [&] { return stop.stop_requested(); }))
    checked = CheckIn();
}

Status StoreKeeper::CheckIn() try {
  const StatusOr<Generation> latest = store_.CheckIn(generation_);
  Report();
  if (!latest.ok() || *latest <= generation_) return latest.status();
  const std::scoped_lock lock(purge_mutex_);
  if (*latest <= generation_) return OkStatus();
  if (const StatusOr<Purged> purged = Enter(*latest); purged.ok()) {
    log_.warn("caught up with a purge, and removed {} results from memory and {} from disk",
              purged->memory_entries, purged->disk_entries);
  } else {
    log_.warn("caught up with a purge, but not in full: {}", Message(purged.status()));
  }
  return OkStatus();
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("");
}

// The store is out of use meanwhile, so that nothing old passes between it and the caches.
StatusOr<Purged> StoreKeeper::Enter(Generation generation) {
  store_.Enter(std::nullopt);
  hooks_.name_purge(std::to_string(generation));
  StatusOr<Purged> purged = hooks_.empty_caches();
  generation_ = generation;
  store_.Enter(generation);
  if (const Status noted = purged.ok() ? WriteGeneration(cache_dir_, generation) : OkStatus(); !noted.ok())
    log_.warn("the disk cache will be purged again at the next start: {}",
              Message(AtFile(cache_dir_, noted)));
  return purged;
}

StatusOr<Purged> StoreKeeper::Purge() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  std::unique_lock lock(purge_mutex_);
  // Later than all that we know of, whatever the replicas' clocks say.
  StatusOr<Purged> purged = Enter(
      std::max<Generation>(generation_ + 1, std::chrono::floor<std::chrono::microseconds>(now).count()));
  lock.unlock();

  // A full store takes the announcement only once there is room.
  size_t removed = 0;
  const Status swept = store_.RemoveEntries(removed);
  if (const Status announced = store_.Announce(generation_); !announced.ok()) {
    return absl::UnavailableError(
        fmt::format("only this replica is purged, and the others follow once it can use the shared store: {}",
                    Message(announced)));
  }
  std::this_thread::sleep_for(3 * kCheckPeriod);  // Until the others have checked in.
  GK_RETURN_IF_ERROR(At("the shared store keeps some entries, which no replica will use", swept));
  if (purged.ok()) purged->store_entries = removed;
  return purged;
}

void StoreKeeper::Report() {
  const Status state = store_.pool().state();
  if (std::exchange(reported_state_, state) != state) {
    if (state.ok()) {
      log_.info("the shared store is in use, with keys that start with {}", store_.prefix());
    } else {
      log_.warn("the shared store is out of use, so this replica compiles for itself: {}", Message(state));
    }
  }
  const size_t rejections = store_.counts().rejected;
  if (const size_t added = rejections - std::exchange(reported_rejections_, rejections); added > 0)
    log_.warn("ignored {} answers of the shared store, whose values no replica has written under that key",
              added);
}

std::vector<Reading> StoreKeeper::Read(const StoreKeeper* keeper) {
  static const StoreCounts kNone;
  const bool is_set = keeper != nullptr;
  const StoreCounts& counts = is_set ? keeper->store_.counts() : kNone;
  const RedisTraffic traffic = is_set ? keeper->store_.pool().traffic() : RedisTraffic();
  return {
      {"graphkiln_store_configured", "1 if the server has a shared store.", is_set},
      {"graphkiln_store_up", "1 while the shared store is in use.",
       is_set && keeper->store_.pool().state().ok()},
      {"graphkiln_store_hits_total", "Entries that came from the shared store.", counts.hits.load()},
      {"graphkiln_store_rejections_total", "Entries that it gave with a wrong seal.", counts.rejected.load()},
      {"graphkiln_store_waits_total", "Compiles that waited for another replica's.", counts.waits.load()},
      {"graphkiln_store_writes_total", "Entries that the shared store took.", counts.writes.load()},
      {"graphkiln_store_write_failures_total", "Entries that it was too full for.",
       counts.failed_writes.load()},
      {"graphkiln_store_exchanges_total", "Round trips of requests to the shared store.", traffic.exchanges},
      {"graphkiln_store_exchange_seconds_total", "The time that those took.", traffic.time.count()},
      {"graphkiln_store_failures_total", "Times that it was away, late or wrong.", traffic.failures},
      {"graphkiln_store_size_bytes", "Memory that the shared store uses.", counts.used_bytes.load()},
      {"graphkiln_store_max_bytes", "Its limit, or 0 for none.", counts.max_bytes.load()},
      {"graphkiln_store_evictions_total", "Keys that it has dropped for want of room.",
       counts.evictions.load()},
      {"graphkiln_store_share_evictions_total",
       "Entries that this replica removed, of callers over their share.",
       is_set ? keeper->store_.shares().evictions() : 0},
      {"graphkiln_store_last_purge_timestamp_seconds", "The latest purge that this replica knows of, or 0.",
       is_set ? static_cast<double>(keeper->generation_) / 1e6 : 0},
  };
}

}  // namespace graphkiln
