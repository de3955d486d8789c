// What the collectives of one meeting must have in common.
#pragma once

#include <optional>
#include <vector>

#include "core/ranks/verdict.h"

namespace graphkiln::ranks {

struct Breach {
  Finding finding;
  Visit earlier;
  Visit later;
};

bool Agree(const Visit& a, const Visit& b, bool point_to_point);

std::optional<Breach> FindBreach(const Lineup& lineup, Meeting meeting);

// By line: the first meeting with a breach, or kNever. Ranks that bring the same to a line are compared once,
// and so are lines to which the same is brought.
std::vector<uint64_t> FindFirstBreaches(const Lineup& lineup);

}  // namespace graphkiln::ranks
