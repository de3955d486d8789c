#pragma once

#include <list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace graphkiln {

// Values of a stated size, by key and in order of use. Not thread-safe.
template <typename Value>
class Lru {
 public:
  explicit Lru(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t max_bytes() const { return max_bytes_; }
  size_t bytes() const { return bytes_; }
  size_t size() const { return entries_.size(); }

  // Null if it is not held. Counts as a use.
  Value* Find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return &found->second->value;
  }

  bool HasKeyStarting(std::string_view prefix) const {
    const auto next = index_.lower_bound(prefix);
    return next != index_.end() && next->first.starts_with(prefix);
  }

  // Forgets the least recently used until that many bytes fit, or none is left, and gives each key to
  // `evicted`.
  void MakeRoom(size_t bytes, const auto& evicted) {
    while (!entries_.empty() && bytes_ + bytes > max_bytes_) {
      const std::string key = entries_.front().key;
      Erase(key);
      evicted(key);
    }
  }

  // One value that cannot fit is left out, and pushes no other out.
  void Put(std::string key, Value value, size_t bytes) {
    Erase(key);
    if (bytes > max_bytes_) return;
    MakeRoom(bytes, [](const std::string&) {});
    const auto entry = entries_.insert(entries_.end(), {std::move(key), std::move(value), bytes});
    index_.emplace(entry->key, entry);
    bytes_ += bytes;
  }

  void Erase(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    const auto entry = found->second;
    bytes_ -= entry->bytes;
    index_.erase(found);
    entries_.erase(entry);
  }

  void Clear() {
    index_.clear();
    entries_.clear();
    bytes_ = 0;
  }

 private:
  struct Entry {
    std::string key;
    Value value;
    size_t bytes = 0;
  };

  const size_t max_bytes_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // The least recently used first.
  std::map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace graphkiln
