#include "core/plan/recomputation/offers.h"

#include <cmath>
#include <utility>

namespace graphkiln::planning {

void OfferList::Add(const Offer& offer) {
  const double position = std::ceil(static_cast<double>(offer.recomputation_nanoseconds) / band_width_);
  Band& band = bands_.try_emplace(static_cast<int64_t>(position), Band{offer, offer}).first->second;
  const auto saved_first = [](const Offer& each) { return std::pair(each.bytes.saved, each.bytes.backward); };
  const auto peak_first = [](const Offer& each) { return std::pair(each.bytes.backward, each.bytes.saved); };
  if (saved_first(offer) < saved_first(band.least_saved)) band.least_saved = offer;
  if (peak_first(offer) < peak_first(band.lowest)) band.lowest = offer;
}

std::vector<Offer> OfferList::Best() const {
  std::vector<Offer> best;
  for (const auto& [position, band] : bands_) {
    for (const Offer& offer : {band.lowest, band.least_saved}) {
      const auto is_as_small = [&](const Offer& cheaper) {
        return cheaper.bytes.saved <= offer.bytes.saved && cheaper.bytes.backward <= offer.bytes.backward;
      };
      if (std::ranges::none_of(best, is_as_small)) best.push_back(offer);
    }
  }
  return best;
}

}  // namespace graphkiln::planning
