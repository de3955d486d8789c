// Turns a run of Transposes into one, or into none if they cancel.
#include <algorithm>

#include "core/ops/permutation.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {

StatusOr<bool> ShortenTransposeChains(Graph& graph, PassContext& context) {
  Rewriter rewriter(graph, context);
  rewriter.Sweep([&](NodeId outer) {
    if (!graph.op(outer).IsOnnx("Transpose")) return;
    const NodeId inner = rewriter.Producer(graph.node(outer).inputs[0], "Transpose");
    if (!inner) return;
    const auto first = ops::PermutationOf(OpCall(graph, inner));
    auto both = ops::PermutationOf(OpCall(graph, outer));
    if (!first || !both || both->empty() || first->size() != both->size()) return;
    for (int64_t& axis : *both) axis = (*first)[axis];

    const ValueId source = graph.node(inner).inputs[0];
    if (std::ranges::is_sorted(*both) && rewriter.Replace(outer, source)) return;
    graph.SetAttribute(outer, "perm", *std::move(both));
    rewriter.SetInputs(outer, {source});
  });
  return rewriter.changed();
}

}  // namespace graphkiln
