// The cost model: what a node takes of time, and of memory while it runs.
#pragma once

#include "core/plan/plan.h"

namespace graphkiln {

// How fast a machine is. Times are in nanoseconds, and the defaults are those of about two CPU cores.
struct CostModel {
  double launch = 2000;  // Of any step.
  int64_t wait = 5000;   // Of one stream for another.
  double bytes_per_nanosecond = 20;
  double operations_per_nanosecond = 64;  // Multiply-adds.
  double operations_for_arithmetic = 1;   // Of those, in the time of one that is not in a matrix product.
  double sent_bytes_per_nanosecond = 1;   // In a collective.
  double fused_launch = 1000;             // Of a fusible node, which may end up in a kernel of its own.
  double saved_byte = 5;  // To save a byte less, kernels may recompute for the time of moving so many.

  // Of moving so many bytes to or from memory.
  double Traffic(double bytes) const { return bytes / bytes_per_nanosecond; }
};

}  // namespace graphkiln

namespace graphkiln::planning {

// In nanoseconds. The cap keeps sums from overflowing.
inline constexpr int64_t kMaxCost = int64_t{1} << 38U;
int64_t CappedCost(double nanoseconds);

// Its outputs are its input's memory, and take none of their own.
constexpr bool IsAlias(Traits traits) {
  return Has(traits, kView) && (Has(traits, kPure) || Has(traits, kOnlyFirstInput));
}

// Without its bodies.
int64_t CostOf(const Graph& graph, const ValueSizes& sizes, const CostModel& costs, NodeId id);
// Inside a kernel, where it moves no memory. `work` is its time for an element, in multiply-adds.
int64_t FusedCostOf(const Graph& graph, const ValueSizes& sizes, const CostModel& costs, NodeId id, int work);
// As the node states them, within limits that let them be summed.
int64_t OperationsOf(const Node& node);
int64_t ScratchOf(const Node& node);

}  // namespace graphkiln::planning
