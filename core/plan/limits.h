// What a plan's memory may come to: at its peak, and in each half of a training graph.
#pragma once

#include <algorithm>
#include <cstdint>

namespace graphkiln {

// A step of several graphs needs these three apart, since what one graph saves stays while the others run.
struct HalfBytes {
  int64_t forward = 0;   // The peak of the forward pass, with its results.
  int64_t saved = 0;     // What it leaves for the backward pass, besides its results.
  int64_t backward = 0;  // The peak of the backward pass, without those results and the tangents.
};

inline constexpr int64_t kNoLimit = int64_t{1} << 61U;

struct MemoryLimits {
  int64_t peak = kNoLimit;
  HalfBytes halves{kNoLimit, kNoLimit, kNoLimit};

  int64_t ExcessOfSaved(const HalfBytes& bytes) const {
    return std::max<int64_t>(bytes.saved - halves.saved, 0);
  }
  // 0 if they fit.
  int64_t ExcessOf(int64_t peak_bytes, const HalfBytes& bytes) const {
    return ExcessOfSaved(bytes) + std::max({int64_t{0}, peak_bytes - peak, bytes.forward - halves.forward,
                                            bytes.backward - halves.backward});
  }
};

// What another plan of the same graph would take.
struct Offer {
  HalfBytes bytes;
  int64_t recomputation_nanoseconds = 0;
};

}  // namespace graphkiln
