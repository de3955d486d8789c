#pragma once

#include <optional>

#include "core/base/status.h"
#include "core/plan/costs.h"
#include "core/plan/plan.h"

namespace graphkiln {

struct PlanOptions {
  MemoryTerms terms;
  uint32_t streams = 1;  // Up to kMaxStreams.
  std::optional<int64_t> memory_budget;
  bool keeps_order = false;  // And so recomputes nothing.
  CostModel costs;
  // Unlike the budget, these are missed without an error: the plan is then the closest found.
  std::optional<HalfBytes> half_limits;
  double saved_share = 1;   // Of what a plan without limits takes beyond the least.
  bool is_thorough = true;  // Otherwise a search that misses the limits gives up sooner.

  // Beside the reserved bytes.
  std::optional<MemoryLimits> Limits() const;
};

// The live run-stage nodes in the order that they came in, as far as the passes kept it.
StatusOr<std::vector<NodeId>> SubmittedOrder(const Graph& graph);

// Recomputation, order, streams and offsets, in that order. A budget that cannot be met is an error, which
// gives the smallest that can. The graph loses the snapshots that the plan does not save.
StatusOr<Plan> MakePlan(Graph& graph, const PlanOptions& options = {}, const std::stop_token& stop = {});

// What the error about a budget gives as the smallest found. The largest number for any other status.
int64_t SmallestPeakIn(const Status& error);

}  // namespace graphkiln
