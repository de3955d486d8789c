// Replaces an If whose condition is known by the branch that it takes. This is more than a saving: once
// shapes are exact, a runtime may refuse to load the other branch.
#include <algorithm>

#include "core/ir/op_call.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {
namespace {

// Hoisted nodes find their place by what they read alone, which would not keep effects in order.
bool IsFreeOfEffects(const Graph& graph, RegionId region) {
  return std::ranges::all_of(graph.region(region).nodes, [&](NodeId node) {
    return graph.node(node).erased || (!HasEffects(graph.traits(node)) &&
                                       std::ranges::all_of(RegionsOf(graph.node(node)), [&](RegionId body) {
                                         return IsFreeOfEffects(graph, body);
                                       }));
  });
}

RegionId TakenBranch(const Graph& graph, NodeId id) {
  if (!graph.op(id).IsOnnx("If")) return {};
  const std::optional<bool> condition = OpCall(graph, id).Flag(0);
  if (!condition) return {};
  const Node& node = graph.node(id);
  const auto* branch =
      FindAttribute<std::vector<RegionId>>(node.attributes, *condition ? "then_branch" : "else_branch");
  if (branch == nullptr || branch->size() != 1) return {};
  const Region& region = graph.region(branch->front());
  const bool fits = region.params.empty() && region.results.size() == node.outputs.size();
  return fits && IsFreeOfEffects(graph, branch->front()) ? branch->front() : RegionId();
}

// Regions side by side may use the same names, which must part when one of them moves out.
void RenameSharedNames(Graph& graph, RegionId branch, const SideTable<Name, uint32_t>& uses) {
  for (const ValueId value : ValuesOf(graph, branch)) {
    if (uses[graph.value(value).name] > 1) graph.SetName(value, graph.names().Fresh(graph.name(value)));
  }
}

void Inline(Graph& graph, NodeId id, RegionId branch) {
  const Node choice = graph.node(id);
  graph.HoistContents(branch);
  graph.EraseNode(id);
  for (size_t i = 0; i < choice.outputs.size(); ++i) {
    if (!choice.outputs[i]) continue;
    graph.AddNode(choice.region, {.op = graph.InternOp(kOnnxDomain, "Identity"),
                                  .inputs = {graph.region(branch).results[i]},
                                  .outputs = {choice.outputs[i]},
                                  .scope = choice.scope});
  }
}

}  // namespace

StatusOr<bool> InlineConstantBranches(Graph& graph, PassContext& /*context*/) {
  const std::vector<RegionId> regions = AllRegions(graph);
  if (regions.size() == 1) return false;
  SideTable<Name, uint32_t> name_uses;
  for (const RegionId region : regions) {
    for (const ValueId value : ValuesOf(graph, region)) ++name_uses[graph.value(value).name];
  }

  Rewriter rewriter(graph);
  rewriter.Sweep([&](NodeId node) {
    const RegionId branch = TakenBranch(graph, node);
    if (!branch) return;
    RenameSharedNames(graph, branch, name_uses);
    Inline(graph, node, branch);
    rewriter.NoteChange();
  });
  return rewriter.changed();
}

}  // namespace graphkiln
