// Merges views that end up with the same shape and strides over the same memory, by whatever steps.
#include <tuple>

#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {

StatusOr<bool> MergeViewChains(Graph& graph, PassContext& context) {
  if (!graph.has_stated_traits()) return false;
  Rewriter rewriter(graph, context);
  SideTable<ValueId, ValueId> bases;  // What a chain of views starts from.
  absl::flat_hash_map<std::tuple<ValueId, TypeId, RegionId>, ValueId> views;
  rewriter.Sweep([&](NodeId id) {
    const Node& node = graph.node(id);
    if (!Has(graph.traits(id), kRestrides) || HasEffects(graph.traits(id)) || !node.input(0) ||
        node.outputs.size() != 1 || !node.outputs[0])
      return;
    const ValueId view = node.outputs[0];
    const ValueId base = bases[node.inputs[0]] ? bases[node.inputs[0]] : node.inputs[0];
    bases[view] = base;
    if (graph.value(view).is_result()) return;
    if (ProvablyAlike(graph.type(base), graph.type(view)) && rewriter.Replace(id, base)) return;

    ValueId& earlier = views[{base, graph.value(view).type, node.region}];
    const bool is_twin =
        earlier && rewriter.Producer(earlier) && ProvablyAlike(graph.type(earlier), graph.type(view));
    if (!is_twin || !rewriter.Replace(id, earlier)) earlier = view;
  });
  return rewriter.changed();
}

}  // namespace graphkiln
