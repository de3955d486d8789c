// How many bytes values take at most, given bounds on the symbols in their shapes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/ir/graph.h"

namespace graphkiln {

// The largest value of each symbol, by name.
using Bounds = std::map<std::string, int64_t, std::less<>>;

// A value past either limit counts as one of unknown size. So sums of sizes do not overflow.
inline constexpr int64_t kMaxValueBytes = int64_t{1} << 48U;
inline constexpr int64_t kMaxBytesOfAllValues = int64_t{1} << 58U;

class ValueSizes {
 public:
  ValueSizes(const Graph& graph, const Bounds& bounds);

  // From the first element to the last, where there are strides.
  std::optional<int64_t> bytes(ValueId value) const {
    return bytes_[value] > 0 ? std::optional(bytes_[value] - 1) : std::nullopt;
  }

  // Symbols that some size depends on.
  const std::set<std::string>& symbols() const { return symbols_; }

 private:
  SideTable<ValueId, int64_t> bytes_;  // One more than the size, or 0.
  std::set<std::string> symbols_;
};

}  // namespace graphkiln
