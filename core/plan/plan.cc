#include "core/plan/plan.h"

namespace graphkiln {

bool IsSnapshot(const Graph& graph, NodeId id) {
  if (!id || IntOr(graph.node(id).attributes, kSnapshotAttribute, 0) == 0) return false;
  const Node& node = graph.node(id);
  return graph.traits(id) == kPure && node.region == kMainRegion && RegionsOf(node).empty() &&
         node.inputs.size() == 1 && node.outputs.size() == 1 && node.inputs[0] && node.outputs[0] &&
         graph.type(node.inputs[0]) == graph.type(node.outputs[0]);
}

void ResolveHints(Graph& graph, const Bounds& bounds) {
  for (const NodeId id : graph.region(kMainRegion).nodes) {
    for (const std::string_view name : {kOperationsAttribute, kScratchAttribute}) {
      const Dim size = SizeOf(graph.node(id).attributes, name);
      if (!size.known() || size.constant()) continue;
      graph.SetAttribute(id, name, LargestValue(size, bounds).value_or(0));
      if (name == kScratchAttribute) graph.SetAttribute(id, kScratchSizeAttribute, SizeAttribute(size));
    }
  }
}

}  // namespace graphkiln
