// The packer for small and tight problems: a complete search, which fills the arena from the bottom up.
#pragma once

#include "core/plan/effort.h"
#include "core/plan/packing/problem.h"

namespace graphkiln::packing {

inline constexpr size_t kMaxSearchedItems = 2048;

struct Finding {
  std::optional<Offsets> offsets;
  bool is_impossible = false;  // With neither, the effort ran out.
};

Finding Search(const Problem& problem, int64_t capacity, Effort& effort);

}  // namespace graphkiln::packing
