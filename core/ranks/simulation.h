// Plays what each rank has ahead. A meeting is held once all its ranks have issued their collective for it,
// and a rank that waits for one issues nothing until then. The cost is linear in the collectives.
#pragma once

#include <optional>
#include <vector>

#include "core/ranks/lineup.h"

namespace graphkiln::ranks {

// What a rank does beyond the end of its reports.
enum class Unreported : uint8_t {
  kComes,      // To every meeting. Whoever is stuck even so is stuck for certain.
  kStaysAway,  // Whatever is held even so is held for certain.
};

struct Simulation {
  std::vector<MeetingIndex> held;               // In the order in which they were.
  std::vector<MeetingIndex> first_not_held;     // By line.
  std::vector<MeetingIndex> reached;            // By seat, at the end.
  std::vector<std::optional<size_t>> stuck_at;  // By member: which of its collectives ahead it waits for.
};

Simulation Simulate(const Lineup& lineup, Unreported unreported);

}  // namespace graphkiln::ranks
