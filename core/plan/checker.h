// Checks a plan by playing it. It shares no code with the planner, nor with the ordering that the planner
// uses.
#pragma once

#include "core/base/status.h"
#include "core/plan/plan.h"

namespace graphkiln {

//  1. Each step is a run-stage node, taken once, and the steps of a region follow its owner without a gap.
//  2. A step's inputs are ready, and were made on its own stream: a plan has no waits.
//  3. Every region's results are ready at its end.
//  4. Every node with effects runs, in the order that the graph has them.
// `graph` is verified.
Status CheckPlan(const Graph& graph, const Plan& plan);

}  // namespace graphkiln
