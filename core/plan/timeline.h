// When each step of a plan starts and ends, by the cost model. These are estimates.
#pragma once

#include "core/plan/costs.h"

namespace graphkiln {

// In nanoseconds from the start. A body counts once, after its owner's own step.
struct TimeSpan {
  int64_t start = 0;
  int64_t end = 0;
};

std::vector<TimeSpan> EstimateTimes(const Graph& graph, const ValueSizes& sizes, const Plan& plan,
                                    const CostModel& costs = {});

// By step: whether its node has run before.
std::vector<bool> FindRepeats(const Graph& graph, const Plan& plan);

}  // namespace graphkiln
