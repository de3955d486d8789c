#include "core/passes/shape_inference.h"

#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/passes/pass.h"

namespace graphkiln {

StatusOr<bool> RefineTypes(Graph& graph, NodeId node) {
  StatusOr<bool> changed = InferTypes(graph, node);
  if (!changed.ok() && graph.node(node).region != kMainRegion) return false;
  return changed;
}

StatusOr<bool> InferShapes(Graph& graph, PassContext& /*context*/) {
  bool changed = false;
  for (const NodeId node : AllNodes(graph, Nesting::kBodyFirst)) {
    GK_ASSIGN_OR_RETURN(const bool refined, RefineTypes(graph, node));
    changed |= refined;
  }
  return changed;
}

}  // namespace graphkiln
