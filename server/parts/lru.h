#pragma once

#include <algorithm>
#include <chrono>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace graphkiln {

// Values of a stated size, by key and in order of use. Each has an owner, and room is made at the cost of the
// owner who holds the most: so one who is over an equal share pushes out only their own. Not thread-safe.
template <typename Value>
class Lru {
 public:
  using Clock = std::chrono::file_clock;
  // A value that is unused for so long goes first, or an owner who has left would keep a share for ever.
  static constexpr std::chrono::weeks kAbandonedAfter{1};

  explicit Lru(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t max_bytes() const { return max_bytes_; }
  size_t bytes() const { return bytes_; }
  size_t size() const { return index_.size(); }
  // How many values have gone for want of room.
  size_t evictions() const { return evictions_; }

  size_t bytes_of(const std::string& owner) const {
    const auto found = holdings_.find(owner);
    return found != holdings_.end() ? found->second.bytes : 0;
  }

  // Null if it is not held. Counts as a use.
  Value* Find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    const auto [holding, entry] = found->second;
    holding->second.entries.splice(holding->second.entries.end(), holding->second.entries, entry);
    entry->last_use = Clock::now();
    return &entry->value;
  }

  bool HasKeyStarting(std::string_view prefix) const {
    const auto next = index_.lower_bound(prefix);
    return next != index_.end() && next->first.starts_with(prefix);
  }

  // Evicts until `owner` can add that many bytes, and gives each value that goes to `evicted`. False if they
  // would fit only at the cost of owners who hold less.
  bool MakeRoom(size_t bytes, const std::string& owner, const auto& evicted) {
    if (bytes > max_bytes_) return false;
    while (bytes_ + bytes > max_bytes_) {
      const Holding* victim = FindAbandoned();
      if (victim == nullptr && !IsWithinShare(bytes, owner)) return false;
      Evict(victim != nullptr ? *victim : FindLargest(owner, bytes), evicted);
    }
    return true;
  }

  // Evicts at least that many bytes, or all, for the sake of `owner`.
  void Release(size_t bytes, const std::string& owner, const auto& evicted) {
    for (const size_t target = bytes_ - std::min(bytes, bytes_); bytes_ > target;)
      Evict(FindLargest(owner, bytes), evicted);
  }

  // A value that cannot fit is left out.
  void Put(std::string key, Value value, size_t bytes, const std::string& owner = "",
           Clock::time_point last_use = Clock::now()) {
    Erase(key);
    if (!MakeRoom(bytes, owner, [](const Value&) {})) return;
    const auto holding = holdings_.try_emplace(owner).first;
    std::list<Entry>& entries = holding->second.entries;
    const auto entry = entries.insert(entries.end(), {std::move(key), std::move(value), bytes, last_use});
    index_.emplace(entry->key, Place{holding, entry});
    holding->second.bytes += bytes;
    bytes_ += bytes;
  }

  void Erase(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    const auto [holding, entry] = found->second;
    bytes_ -= entry->bytes;
    holding->second.bytes -= entry->bytes;
    index_.erase(found);
    holding->second.entries.erase(entry);
    if (holding->second.entries.empty()) holdings_.erase(holding);
  }

  void Clear() {
    index_.clear();
    holdings_.clear();
    bytes_ = 0;
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    size_t bytes = 0;
    Clock::time_point last_use;
  };
  struct Holding {
    std::list<Entry> entries;  // The least recently used first. Never empty.
    size_t bytes = 0;
  };
  using Holdings = std::map<std::string, Holding>;  // By owner.
  struct Place {
    Holdings::iterator holding;
    std::list<Entry>::iterator entry;
  };

  // Whether they would fit if no other owner held more than that.
  bool IsWithinShare(size_t bytes, const std::string& owner) const {
    size_t total = bytes;
    for (const auto& [other, holding] : holdings_)
      total += other == owner ? 0 : std::min(holding.bytes, bytes);
    return total <= max_bytes_;
  }

  const Holding* FindAbandoned() const {
    const Holding* oldest = nullptr;
    Clock::time_point before = Clock::now() - kAbandonedAfter;
    for (const auto& [owner, holding] : holdings_) {
      if (holding.entries.front().last_use >= before) continue;
      before = holding.entries.front().last_use;
      oldest = &holding;
    }
    return oldest;
  }

  // Counts `coming` as held by `owner`, who also loses a tie.
  const Holding& FindLargest(const std::string& owner, size_t coming) const {
    return std::ranges::max_element(holdings_, {},
                                    [&](const auto& each) {
                                      const bool is_own = each.first == owner;
                                      return std::pair(each.second.bytes + (is_own ? coming : 0), is_own);
                                    })
        ->second;
  }

  void Evict(const Holding& holding, const auto& evicted) {
    evicted(holding.entries.front().value);
    Erase(holding.entries.front().key);
    ++evictions_;
  }

  const size_t max_bytes_;
  size_t bytes_ = 0;
  size_t evictions_ = 0;
  Holdings holdings_;
  std::map<std::string_view, Place> index_;
};

}  // namespace graphkiln
