#include "server/result_cache.h"

#include <array>
#include <utility>

namespace graphkiln {

std::string_view NameOf(CacheSource source) {
  constexpr std::array kNames = {"miss", "hit", "merged"};
  return kNames[static_cast<size_t>(source)];
}

size_t ResultCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return total_bytes_;
}

void ResultCache::Get(const std::string& key, const std::function<Outcome()>& compile, Deliver deliver) {
  std::unique_lock lock(mutex_);
  if (const auto kept = index_.find(key); kept != index_.end()) {
    entries_.splice(entries_.begin(), entries_, kept->second);
    const Outcome outcome = kept->second->result;
    lock.unlock();
    return deliver(CacheSource::kHit, outcome);
  }
  if (const auto [flight, is_first] = in_flight_.try_emplace(key); !is_first)
    return flight->second.push_back(std::move(deliver));

  lock.unlock();
  const Outcome outcome = compile();
  lock.lock();
  if (outcome.ok()) Keep(key, *outcome);
  const std::vector<Deliver> merged = std::move(in_flight_.extract(key).mapped());
  lock.unlock();
  deliver(CacheSource::kMiss, outcome);
  for (const Deliver& deliver_merged : merged) deliver_merged(CacheSource::kMerged, outcome);
}

void ResultCache::Keep(const std::string& key, std::shared_ptr<const CachedResult> result) {
  constexpr size_t kBookkeepingBytes = 512;
  const size_t bytes =
      kBookkeepingBytes + result->result.capacity() + (result->order ? result->order->capacity() : 0);
  if (bytes > max_bytes_) return;  // One result that cannot fit must not push all the others out.
  for (total_bytes_ += bytes; total_bytes_ > max_bytes_; entries_.pop_back()) {
    total_bytes_ -= entries_.back().bytes;
    index_.erase(entries_.back().key);
  }
  entries_.push_front({key, std::move(result), bytes});
  index_[key] = entries_.begin();
}

}  // namespace graphkiln
