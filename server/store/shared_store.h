// Entries that all replicas share, in Redis or Valkey. docs/shared-store.md has the design.
//
// Nothing that comes from the store is believed unless it bears the replicas' seal. Whatever else goes wrong
// is a miss, or an entry that is not saved.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/store/crash_marks.h"
#include "server/store/leases.h"
#include "server/store/store_shares.h"

namespace graphkiln {

// The time of the latest purge in microseconds, or 0 if there has been none. An entry's name depends on it.
using Generation = uint64_t;

struct StoreCounts {
  std::atomic<size_t> hits;
  std::atomic<size_t> rejected;  // For a wrong seal.
  std::atomic<size_t> waits;
  std::atomic<size_t> writes;
  std::atomic<size_t> failed_writes;
  // As the store says.
  std::atomic<size_t> used_bytes;
  std::atomic<size_t> max_bytes;
  std::atomic<size_t> evictions;
};

// Thread-safe.
class SharedStore {
 public:
  class Visit;

  // Null without a URL. Checks the options and their files, and does not connect.
  static StatusOr<std::unique_ptr<SharedStore>> Open(const StoreOptions& options);
  SharedStore(const StoreOptions& options, std::string secret, std::string build)
      : build_(std::move(build)), seal_(std::move(secret)), pool_(options) {}

  // Entries are of this generation from now on. With none, which is so at first, no entry is used.
  void Enter(std::optional<Generation> generation) { generation_ = generation.value_or(kNoGeneration); }

  // For one thread, several times a second. Finds out whether the store is up, renews our leases, and gives
  // the later of our generation and the store's. A store that is behind is told ours.
  StatusOr<Generation> CheckIn(Generation own);
  // Deletes the entries of all builds and generations, and counts them.
  Status RemoveEntries(size_t& removed);
  Status Announce(Generation generation);

  CrashMarks& crash_marks() { return crash_marks_; }
  const StoreShares& shares() const { return shares_; }
  const RedisPool& pool() const { return pool_; }
  const StoreCounts& counts() const { return counts_; }
  const std::string& prefix() const { return seal_.prefix(); }

 private:
  static constexpr Generation kNoGeneration = UINT64_MAX;

  std::string PurgeValue(Generation generation) const;

  const std::string build_;
  const Seal seal_;
  const std::string purge_name_ = seal_.prefix() + "purge";
  RedisPool pool_;
  Leases leases_{pool_, seal_};
  CrashMarks crash_marks_{pool_, seal_};
  StoreShares shares_{pool_, seal_};
  std::atomic<Generation> generation_ = kNoGeneration;
  StoreCounts counts_;
};

// One piece of work's use of the store. After a purge it neither finds nor saves anything, so nothing that
// was made before the purge outlives it. A key must say all that its content depends on, but for our build.
class SharedStore::Visit {
 public:
  using Entry = std::pair<std::string, std::string>;  // Key and content.

  // With a null store it finds and saves nothing.
  explicit Visit(SharedStore* store)
      : store_(store), generation_(store ? store->generation_.load() : kNoGeneration) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  bool is_current() const { return generation_ != kNoGeneration && generation_ == store_->generation_; }

  std::vector<std::optional<std::string>> Load(std::span<const std::string> keys);
  // They count towards the caller's share.
  void Save(std::vector<Entry> entries, std::string_view caller);

  // Waits while another replica makes the entry, and gives true if one did. From then on the others wait for
  // us, until Release.
  bool Lease(const std::string& key, const std::stop_token& stop,
             const std::function<void()>& before_waiting);
  void Release();

 private:
  std::string NameOf(std::string_view kind, std::string_view key) const;

  SharedStore* const store_;
  const Generation generation_;
  std::string lease_;
};

}  // namespace graphkiln
