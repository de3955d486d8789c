// The cost model: what a node takes of time, on about two cores, and of memory while it runs.
#pragma once

#include "core/plan/plan.h"

namespace graphkiln::planning {

// In nanoseconds. The cap keeps sums from overflowing.
inline constexpr int64_t kMaxCost = int64_t{1} << 38U;
inline constexpr int64_t kCostOfWait = 5000;
inline constexpr double kCostOfLaunch = 2000;
inline constexpr double kBytesPerNanosecond = 20;
inline constexpr double kOperationsPerNanosecond = 64;

// Its outputs are its input's memory, and take none of their own.
constexpr bool IsAlias(Traits traits) {
  return Has(traits, kView) && (Has(traits, kPure) || Has(traits, kOnlyFirstInput));
}

// Without its bodies.
int64_t CostOf(const Graph& graph, const ValueSizes& sizes, NodeId id);
// As the node states them, within limits that let them be summed.
int64_t OperationsOf(const Node& node);
int64_t ScratchOf(const Node& node);

}  // namespace graphkiln::planning
