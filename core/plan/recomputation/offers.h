// A graph's trade of bytes against time: the best of the choices that a search has played.
#pragma once

#include <map>
#include <vector>

#include "core/plan/limits.h"

namespace graphkiln::planning {

class OfferList {
 public:
  // Of the graph with nothing recomputed.
  explicit OfferList(double nanoseconds) : band_width_(std::max(nanoseconds * kBandShare, 1.0)) {}

  void Add(const Offer& offer);
  // From the cheapest. None is as large in both what it saves and its peak as one before it.
  std::vector<Offer> Best() const;

 private:
  // Offers whose costs differ by less than this share of the time compete for the same two places.
  static constexpr double kBandShare = 0.015;

  struct Band {
    Offer least_saved;
    Offer lowest;
  };

  double band_width_;
  std::map<int64_t, Band> bands_;
};

}  // namespace graphkiln::planning
