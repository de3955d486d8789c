// Folds a job onto its distinct programs: one rank stands for all that have the same ahead, and the channels
// that they use alike become one. That only adds to what each rank waits for. So a meeting that is held in
// the folded job is held in the real one, though not the other way round.
#pragma once

#include <vector>

#include "core/ranks/lineup.h"

namespace graphkiln::ranks {

struct Folding {
  std::vector<uint32_t> members;  // Those that play.
  std::vector<uint32_t> lines;    // By line: the one that stands for it.
};

Folding Fold(const Lineup& lineup);
// Each member and line stands for itself.
Folding Unfolded(const Lineup& lineup);

}  // namespace graphkiln::ranks
