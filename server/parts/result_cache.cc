#include "server/parts/result_cache.h"

#include <exception>
#include <list>
#include <utility>
#include <vector>

#include "server/parts/cache_entry.h"

namespace graphkiln {
namespace {

size_t MemoryOf(const CachedResult& result) {
  constexpr size_t kBookkeepingBytes = 512;
  return kBookkeepingBytes + result.result.capacity() + (result.order ? result.order->capacity() : 0);
}

std::string NameInMemory(const CacheKey& key) { return key.text() + key.compiler; }

bool IsWorthKeeping(const ResultCache::Outcome& outcome) {
  return outcome.ok() && !(*outcome)->is_uncacheable;
}

// Asks the store, and else compiles for all replicas.
void LoadOrCompile(SharedStore* store, const CacheKey& key, CacheMode mode, const std::stop_token& stop,
                   const ResultCache::Compile& compile, const std::function<void()>& before_waiting,
                   ResultCache::Delivery& delivery) {
  SharedStore::Visit visit(store);
  const std::string name = "result " + NameInMemory(key);
  const auto load = [&](CacheSource source) {
    std::optional<CachedResult> result =
        DecodeCacheEntry(name, std::move(visit.Load({&name, 1})[0]).value_or(""));
    if (!result) return false;
    delivery = {.source = source, .outcome = std::make_shared<const CachedResult>(*std::move(result))};
    return true;
  };
  if (mode == CacheMode::kUse && (load(CacheSource::kHit) || !compile)) return;
  // Even without a wait, another replica may have finished since the first look.
  if (mode != CacheMode::kUse ||
      !load(visit.Lease(name, stop, before_waiting) ? CacheSource::kMerged : CacheSource::kHit)) {
    delivery.outcome = compile(stop);
    if (IsWorthKeeping(delivery.outcome) && visit.is_current())
      visit.Save({{name, EncodeCacheEntry(name, **delivery.outcome)}}, key.caller);
  }
  visit.Release();
}

}  // namespace

struct ResultCache::Flight {
  std::stop_source stop;
  size_t wanted_by = 0;
  std::vector<Deliver> merged;
  // They take the cache's lock, so they are made and destroyed outside it.
  std::list<std::stop_callback<std::function<void()>>> watchers;
};

size_t ResultCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return results_.bytes();
}

size_t ResultCache::bytes_of(const std::string& caller) const {
  const std::scoped_lock lock(mutex_);
  return results_.bytes_of(caller);
}

size_t ResultCache::evictions() const {
  const std::scoped_lock lock(mutex_);
  return results_.evictions();
}

void ResultCache::Get(const CacheKey& key, CacheMode mode, const std::stop_token& stop,
                      const Compile& compile, const Deliver& deliver,
                      const std::function<void()>& before_waiting) {
  if (mode == CacheMode::kBypass || !is_on_)
    return deliver({.reason = MissReason::kBypassed, .outcome = compile(stop)});
  if (mode == CacheMode::kRefresh) return deliver(Produce(key, mode, stop, compile));

  const std::string name = NameInMemory(key);
  std::unique_lock lock(mutex_);
  if (HitOrJoin(key, stop, deliver, lock)) return;
  const auto flight = flights_[name] = std::make_shared<Flight>();
  ++flight->wanted_by;
  lock.unlock();
  Watch(name, flight, stop);

  const Delivery delivery = Produce(key, mode, flight->stop.get_token(), compile, before_waiting);
  lock.lock();
  Land(name, *flight);
  lock.unlock();
  deliver(delivery);
  for (const Deliver& deliver_merged : flight->merged)
    deliver_merged({.source = CacheSource::kMerged, .outcome = delivery.outcome});
}

bool ResultCache::GetIfAtHand(const CacheKey& key, const std::stop_token& stop, const Deliver& deliver) {
  std::unique_lock lock(mutex_);
  return HitOrJoin(key, stop, deliver, lock);
}

bool ResultCache::HitOrJoin(const CacheKey& key, const std::stop_token& stop, const Deliver& deliver,
                            std::unique_lock<std::mutex>& lock) {
  const std::string name = NameInMemory(key);
  if (const auto* kept = results_.Find(name)) {
    const Delivery hit{.source = CacheSource::kHit, .outcome = *kept};
    lock.unlock();
    deliver(hit);
    if (disk_ != nullptr) disk_->NoteUse(key);
    return true;
  }
  const auto found = flights_.find(name);
  if (found == flights_.end()) return false;
  const std::shared_ptr<Flight> flight = found->second;
  ++flight->wanted_by;
  flight->merged.push_back(deliver);
  lock.unlock();
  Watch(name, flight, stop);
  return true;
}

void ResultCache::Watch(const std::string& key, const std::shared_ptr<Flight>& flight,
                        const std::stop_token& stop) {
  decltype(Flight::watchers) watcher;
  watcher.emplace_back(stop, [this, key, &watched = *flight] {
    const std::scoped_lock lock(mutex_);
    if (--watched.wanted_by > 0) return;
    Land(key, watched);
    watched.stop.request_stop();
  });
  const std::scoped_lock lock(mutex_);
  flight->watchers.splice(flight->watchers.end(), watcher);
}

// No request joins it from here on.
void ResultCache::Land(const std::string& key, const Flight& flight) {
  if (const auto found = flights_.find(key); found != flights_.end() && found->second.get() == &flight)
    flights_.erase(found);
}

ResultCache::Delivery ResultCache::Produce(const CacheKey& key, CacheMode mode, const std::stop_token& stop,
                                           const Compile& compile,
                                           const std::function<void()>& before_waiting) {
  Delivery delivery{.reason = mode == CacheMode::kRefresh ? MissReason::kRefreshed : MissReason::kNewGraph};
  const size_t purges = purges_;
  const auto is_to_keep = [&] { return IsWorthKeeping(delivery.outcome) && purges == purges_; };
  try {
    if (mode == CacheMode::kUse && disk_ != nullptr) {
      auto loaded = disk_->Load(key);
      if (auto* result = std::get_if<CachedResult>(&loaded)) {
        delivery = {.source = CacheSource::kHit,
                    .outcome = std::make_shared<const CachedResult>(std::move(*result)),
                    .from_disk = true};
      } else {
        delivery.reason = std::get<MissReason>(loaded);
      }
    }
    if (!delivery.from_disk) {
      LoadOrCompile(store_, key, mode, stop, compile, before_waiting, delivery);
      if (is_to_keep() && disk_ != nullptr) delivery.stored = disk_->Store(key, **delivery.outcome);
    }
  } catch (const std::exception& error) {  // Out of memory for a copy of the entry.
    delivery.stored = Internal("the cache was abandoned: {}", error.what());
    if (!delivery.outcome.ok()) delivery.outcome = delivery.stored;
  }
  const std::scoped_lock lock(mutex_);
  if (delivery.reason == MissReason::kNewGraph && results_.HasKeyStarting(key.graph))
    delivery.reason =
        results_.HasKeyStarting(key.text()) ? MissReason::kOtherVersion : MissReason::kOtherOptions;
  if (is_to_keep())
    results_.Put(NameInMemory(key), *delivery.outcome, MemoryOf(**delivery.outcome), key.caller);
  return delivery;
}

std::optional<ResultCache::Delivery> ResultCache::Lookup(const CacheKey& key) {
  std::unique_lock lock(mutex_);
  const auto* kept = results_.Find(NameInMemory(key));
  const std::shared_ptr<const CachedResult> result = kept != nullptr ? *kept : nullptr;
  lock.unlock();
  if (result && disk_ != nullptr) disk_->NoteUse(key);
  if (result) return Delivery{.source = CacheSource::kHit, .outcome = result};
  Delivery delivery = Produce(key, CacheMode::kUse, {}, {});
  return delivery.outcome.ok() ? std::optional(std::move(delivery)) : std::nullopt;
}

std::shared_ptr<const CachedResult> ResultCache::Find(const CacheKey& key) {
  const std::optional<Delivery> hit = Lookup(key);
  return hit ? *hit->outcome : nullptr;
}

Status ResultCache::Put(const CacheKey& key, CachedResult result) {
  const auto given = [&](const std::stop_token&) {
    return std::make_shared<const CachedResult>(std::move(result));
  };
  return Produce(key, CacheMode::kRefresh, {}, given).stored;
}

StatusOr<Purged> ResultCache::Purge() {
  Purged purged;
  ++purges_;
  const Status removed = disk_ != nullptr ? disk_->Purge(purged) : OkStatus();
  const std::scoped_lock lock(mutex_);
  purged.memory_entries = results_.size();
  results_.Clear();
  ++purges_;
  if (!removed.ok()) return absl::UnavailableError(removed.message());
  return purged;
}

}  // namespace graphkiln
