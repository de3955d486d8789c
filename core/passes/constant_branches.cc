// Replaces an If whose condition is known by the branch that it takes. This is more than a saving: once
// shapes are exact, a runtime may refuse to load the other branch.

#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/ops/analysis/runtime_view.h"
#include "core/passes/pass.h"

namespace graphkiln {
namespace {

bool CanLeaveItsNode(const Graph& graph, const Region& branch) {
  // Results pass through an Identity, which takes sequences and optionals only from opset 16.
  const auto may_be_no_tensor = [&](ValueId result) { return graph.type(result) == Type(); };
  // Such as a sparse initializer, which the file stores with the branch.
  const auto is_unknown_source = [&](NodeId node) {
    return graph.op(node).def == nullptr && graph.node(node).inputs.empty();
  };
  return (graph.opset(kOnnxDomain) >= 16 || std::ranges::none_of(branch.results, may_be_no_tensor)) &&
         std::ranges::none_of(branch.nodes, is_unknown_source);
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
  return fits && CanLeaveItsNode(graph, region) ? branch->front() : RegionId();
}

class Inliner {
 public:
  explicit Inliner(Graph& graph)
      : graph_(graph), relied_on_(FindNodesThatRuntimesRelyOn(graph, DeadBranches::kIgnore)) {
    for (const RegionId region : AllRegions(graph)) {
      for (const ValueId value : ValuesOf(graph, region)) ++value_names_[graph.value(value).name];
      for (const NodeId node : graph.region(region).nodes) {
        ++node_names_[graph.text(graph.node(node).name)];
      }
    }
  }

  // Inner regions first, so that a branch is in its last form when it moves.
  bool Run() {
    std::vector<RegionId> regions = AllRegions(graph_);
    bool changed = false;
    for (; !regions.empty(); regions.pop_back()) {
      std::vector<NodeId> order;
      for (const NodeId node : std::vector(graph_.region(regions.back()).nodes)) {
        const RegionId branch = relied_on_[node] ? RegionId() : TakenBranch(graph_, node);
        if (branch) {
          Inline(node, branch, order);
          changed = true;
        } else {
          order.push_back(node);
        }
      }
      graph_.Reorder(regions.back(), std::move(order));
    }
    return changed;
  }

 private:
  // The branch's nodes take the If's place in the order, which keeps effects in theirs.
  void Inline(NodeId id, RegionId branch, std::vector<NodeId>& order) {
    const Node choice = graph_.node(id);
    RenameWhatIsShared(branch);
    std::ranges::copy(graph_.region(branch).nodes, std::back_inserter(order));
    graph_.HoistContents(branch);
    graph_.EraseNode(id);
    for (size_t i = 0; i < choice.outputs.size(); ++i) {
      if (!choice.outputs[i]) continue;
      order.push_back(graph_.AddNode(choice.region, {.op = graph_.InternOp(kOnnxDomain, "Identity"),
                                                     .inputs = {graph_.region(branch).results[i]},
                                                     .outputs = {choice.outputs[i]},
                                                     .scope = choice.scope}));
    }
  }

  // Each region has names of its own, which must part from the others when it moves out.
  void RenameWhatIsShared(RegionId branch) {
    NamePool& names = graph_.names();
    for (const ValueId value : ValuesOf(graph_, branch)) {
      if (value_names_[graph_.value(value).name] > 1) graph_.SetName(value, names.Fresh(graph_.name(value)));
    }
    for (const NodeId node : graph_.region(branch).nodes) {
      const Name name = graph_.node(node).name;
      if (name && node_names_[names.text(name)] > 1) graph_.SetName(node, names.Fresh(names.text(name)));
    }
  }

  Graph& graph_;
  const SideTable<NodeId, bool> relied_on_;
  SideTable<Name, uint32_t> value_names_;
  absl::flat_hash_map<std::string_view, uint32_t> node_names_;
};

}  // namespace

StatusOr<bool> InlineConstantBranches(Graph& graph, PassContext& /*context*/) {
  return graph.has_bodies() && Inliner(graph).Run();
}

}  // namespace graphkiln
