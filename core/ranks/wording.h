// Ranks, collectives and meetings in words. A caller's text is escaped.
#pragma once

#include <span>
#include <string>

#include "core/ranks/lineup.h"

namespace graphkiln::ranks {

// "rank 3", or "ranks 0, 2-7". `ranks` are ascending, and a long list is cut.
std::string Describe(std::span<const Rank> ranks);

// "all_reduce f32[4] (sum) at model.py:12, node all_reduce_1"
std::string Describe(const Collective& collective);

// `collective 5 of "group 0"`, counted from 1.
std::string Describe(const Lineup& lineup, Meeting meeting);

}  // namespace graphkiln::ranks
