#include "core/plan/planner.h"

#include "core/ir/order.h"

namespace graphkiln {

StatusOr<Plan> MakePlan(const Graph& graph) {
  GK_ASSIGN_OR_RETURN(const std::vector<NodeId> order, TopologicalOrder(graph));
  Plan plan;
  plan.steps.reserve(order.size());
  for (const NodeId node : order) {
    if (graph.node(node).stage == Stage::kRun) plan.steps.push_back({node});
  }
  return plan;
}

}  // namespace graphkiln
