// What the collectives of one meeting must have in common.
#pragma once

#include <array>

#include "core/ranks/verdict.h"

namespace graphkiln::ranks {

// Collects what is known of a meeting, since no one rank need know all of it.
class Agreement {
 public:
  struct Breach {
    Finding finding;
    const Visit* earlier;
    const Visit* later;
  };

  // `visit` outlives this.
  std::optional<Breach> Add(const Visit& visit, bool point_to_point);

 private:
  std::array<const Visit*, 6> witnesses_{};  // For each part of a collective, the first visit that knew it.
};

bool Agree(const Visit& a, const Visit& b, bool point_to_point);

}  // namespace graphkiln::ranks
