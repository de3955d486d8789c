#include "core/ir/order.h"
#include "core/ir/search.h"
#include "core/passes/pass.h"

namespace graphkiln {

StatusOr<bool> RemoveDeadCode(Graph& graph, PassContext& /*context*/) {
  bool changed = false;
  const SideTable<NodeId, bool> live = FindLiveNodes(graph);
  for (const NodeId node : AllNodes(graph)) {
    if (live[node]) continue;
    graph.EraseNode(node);
    changed = true;
  }
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId constant : graph.region(region).constants) {
      if (graph.value(constant).is_used()) continue;
      graph.EraseConstant(constant);
      changed = true;
    }
  }
  return changed;
}

}  // namespace graphkiln
