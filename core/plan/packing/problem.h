// A packing problem, reduced to what decides it.
#pragma once

#include "core/plan/packing/packer.h"

namespace graphkiln::packing {

// A buffer that takes room. It is live in the sections from `first` until just before `end`.
struct Item {
  uint32_t first = 0;
  uint32_t end = 0;
  int64_t size = 0;
  uint32_t buffer = 0;

  uint32_t width() const { return end - first; }
  bool Meets(uint32_t other_first, uint32_t other_end) const {
    return first < other_end && other_first < end;
  }
};

// A section is a time at which a largest set of buffers is live together. Two items conflict if and only if
// they share one.
struct Problem {
  std::vector<Item> items;     // In the order of their buffers' lower, upper and size.
  std::vector<int64_t> loads;  // By section.
  int64_t load = 0;            // The largest of them.
  int64_t unit = 1;            // Sizes are counted in their greatest common divisor.
};

Problem Reduce(std::span<const Buffer> buffers);

// By item.
using Offsets = std::vector<int64_t>;
int64_t HeightOf(const Problem& problem, const Offsets& offsets);

enum class Measure : uint8_t { kSize, kWidth, kArea };

// The items, largest first.
std::vector<uint32_t> Rank(const Problem& problem, Measure measure);

}  // namespace graphkiln::packing
