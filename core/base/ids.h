// Typed 32-bit ids, and the arrays that they index.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

namespace graphkiln {

// A default id is "none", and tests false.
template <typename Tag>
class Id {
 public:
  constexpr Id() = default;
  constexpr explicit Id(size_t index) : index_(static_cast<uint32_t>(index)) {}

  constexpr uint32_t index() const { return index_; }
  constexpr explicit operator bool() const { return index_ != kNone; }
  friend constexpr bool operator==(Id, Id) = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Id id) {
    return Hash::combine(std::move(hash), id.index_);
  }

 private:
  static constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();
  uint32_t index_ = kNone;
};

// Owns the things that ids stand for. It grows in blocks, so a reference outlives later additions.
template <typename IdType, typename T>
class Arena {
 public:
  IdType Add(T item) {
    if (size_ % kBlock == 0) blocks_.emplace_back().reserve(kBlock);
    blocks_.back().push_back(std::move(item));
    return IdType(size_++);
  }

  T& operator[](IdType id) { return blocks_[id.index() / kBlock][id.index() % kBlock]; }
  const T& operator[](IdType id) const { return blocks_[id.index() / kBlock][id.index() % kBlock]; }
  size_t size() const { return size_; }

 private:
  static constexpr size_t kBlock = 256;
  std::vector<std::vector<T>> blocks_;
  size_t size_ = 0;
};

// What an analysis notes about each id. An id that was never set reads as T{}.
template <typename IdType, typename T>
class SideTable {
 public:
  explicit SideTable(size_t expected_ids = 0) : cells_(expected_ids) {}

  T& operator[](IdType id) {
    if (id.index() >= cells_.size()) cells_.resize(id.index() + size_t{1});
    return cells_[id.index()].item;
  }
  const T& operator[](IdType id) const {
    return id.index() < cells_.size() ? cells_[id.index()].item : unset_;
  }

 private:
  struct Cell {  // Keeps clear of std::vector<bool>, which has no references.
    T item{};
  };
  std::vector<Cell> cells_;
  T unset_{};
};

}  // namespace graphkiln
