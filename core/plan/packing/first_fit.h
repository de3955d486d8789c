// The packer for problems of any size: each item in turn takes the lowest gap that holds it.
#pragma once

#include "core/plan/effort.h"
#include "core/plan/packing/problem.h"

namespace graphkiln::packing {

// Tries several orders, and moves the items that end above `goal` to the front of each. Gives the lowest
// packing once one reaches the goal or the effort is spent. The first try is made whatever the effort.
Offsets FirstFit(const Problem& problem, int64_t goal, Effort& effort);

}  // namespace graphkiln::packing
