// Where two ranks part ways, on the channels that they share.
#pragma once

#include <array>
#include <string>

#include "core/ranks/lineup.h"

namespace graphkiln::ranks {

struct Difference {
  size_t agreed = 0;                         // How many collectives come before it.
  std::array<std::optional<Visit>, 2> next;  // What each rank does then. None if it has reported no more.
};

// Leaves out the meetings that only one of them has reported although both have been there.
Difference FindFirstDifference(const Lineup& lineup, const Lineup::Member& a, const Lineup::Member& b);

std::string Describe(const Lineup& lineup, const Difference& difference, std::array<Rank, 2> ranks);

}  // namespace graphkiln::ranks
