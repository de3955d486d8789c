// Checks a plan by playing it. It shares no code with the planner, nor with the ordering that the planner
// uses.
#pragma once

#include "core/base/status.h"
#include "core/plan/plan.h"

namespace graphkiln {

// "Before" means on the same stream, or through waits.
//  1. Each step is a run-stage node. The steps of a region follow its owner, in order and on its stream.
//  2. A step's inputs are made before it, and every region's results by its end.
//  3. Every node with effects runs once, each before the next in the graph's order.
//  4. Reads and writes of memory that may be shared keep the graph's order.
//  5. A node runs again only if it has no effects or regions, and nothing writes its outputs.
//  6. Every intermediate of known size has an aligned place in the arena.
//  7. Two share bytes only if one's last use is before the other's definition, or is an elementwise step that
//     overwrites it exactly.
//  8. The peak is the one stated, and its lower bound is not above it.
// `graph` is verified.
Status CheckPlan(const Graph& graph, const Plan& plan);

}  // namespace graphkiln
