// How many bytes values take at most, given bounds on the symbols in their shapes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/ir/graph.h"

namespace graphkiln {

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

// Nothing if a symbol lacks a bound. It is at most kMaxValueBytes.
std::optional<int64_t> LargestValue(const Dim& size, const Bounds& bounds);

// Where a run finds a symbol's value: an input that is that number, or else an axis of an input.
struct SymbolSource {
  ValueId input;
  std::optional<int64_t> axis;
};
using SymbolSources = std::map<std::string, SymbolSource, std::less<>>;

SymbolSources FindSymbolSources(const Graph& graph);

}  // namespace graphkiln
