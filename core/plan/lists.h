// A list of numbers for each number from 0, all in one array.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace graphkiln::planning {

class Lists {
 public:
  // To the next list, which Close completes.
  void Add(uint32_t item) { items_.push_back(item); }
  // Sorts it, and drops repeats.
  void Close() {
    const auto first = items_.begin() + starts_.back();
    std::sort(first, items_.end());
    items_.erase(std::unique(first, items_.end()), items_.end());
    starts_.push_back(items_.size());
  }

  std::span<const uint32_t> operator[](size_t list) const {
    return {items_.data() + starts_[list], starts_[list + 1] - starts_[list]};
  }
  size_t size() const { return starts_.size() - 1; }
  size_t item_count() const { return items_.size(); }

  // For each number below `count`, the lists that hold it.
  Lists Inverse(size_t count) const {
    Lists inverse;
    inverse.starts_.resize(count + 1);
    inverse.items_.resize(items_.size());
    for (const uint32_t item : items_) ++inverse.starts_[item];
    std::partial_sum(inverse.starts_.begin(), inverse.starts_.end(), inverse.starts_.begin());
    for (size_t list = size(); list-- > 0;) {
      for (const uint32_t item : (*this)[list]) inverse.items_[--inverse.starts_[item]] = list;
    }
    return inverse;
  }

 private:
  std::vector<uint32_t> starts_ = {0};
  std::vector<uint32_t> items_;
};

}  // namespace graphkiln::planning
