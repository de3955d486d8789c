#pragma once

#include <numeric>
#include <vector>

#include "core/kernels/ir/primitives.h"

namespace graphkiln::kernels {

using Axes = std::vector<int64_t>;

// From `first` until just before `end`.
inline Axes AxesBetween(int64_t first, int64_t end) {
  Require(0 <= first && first <= end);
  Axes axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace graphkiln::kernels
