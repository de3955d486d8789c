#include "core/ops/analysis/runtime_view.h"

#include <algorithm>
#include <utility>

#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/ops/analysis/sensitivity.h"
#include "core/ops/control_flow.h"

namespace graphkiln {
namespace {

// How a value comes about.
struct Derivation {
  bool is_fixed = false;     // From constants and shapes alone.
  bool reads_shape = false;  // Fixed, but not from constants alone.
  bool will_fold = false;
  bool is_veiled = false;  // We may know more of its shape than a runtime does.
};

class RuntimeView {
 public:
  explicit RuntimeView(const Graph& graph)
      : graph_(graph), nodes_(AllNodes(graph)), derivations_(graph.value_capacity()) {
    for (const RegionId region : AllRegions(graph)) {
      for (const ValueId param : graph.region(region).params)
        derivations_[param].is_veiled = region != kMainRegion;
      for (const ValueId value : graph.region(region).constants)
        derivations_[value] = {.is_fixed = true, .will_fold = true};
    }
    for (const NodeId id : nodes_) Derive(id);
  }

  void KeepAroundBodies(DeadBranches dead_branches) {
    SideTable<RegionId, bool> dead;
    SideTable<RegionId, bool> may_not_run;
    ValueList unfit;
    ValueList unproved;
    for (const NodeId id : nodes_) {
      const Node& node = graph_.node(id);
      for (const RegionId body : RegionsOf(node)) {
        const std::optional<bool> runs = Runs(id, body);
        const bool is_dead = dead[node.region] || runs == false;
        const bool is_unsure = may_not_run[node.region] || !runs;
        dead[body] = is_dead;
        may_not_run[body] = is_unsure;
      }
      if (dead[node.region] && dead_branches == DeadBranches::kIgnore) continue;
      if (graph_.op(id).IsOnnx("Loop")) NoteRows(id);
      if (node.region != kMainRegion && !OpCall(graph_, id).Infer().ok()) {
        std::ranges::copy(node.inputs, std::back_inserter(unfit));
      } else if (may_not_run[node.region] && !dead[node.region]) {
        std::ranges::copy(node.inputs, std::back_inserter(unproved));
        NoteLateSettings(id);
      }
    }
    WalkSources(std::move(unfit), [&](NodeId id) { return kept_[id] = true; });
    WalkSources(std::move(unproved), [&](NodeId id) {
      NoteLateSettings(id);
      if (IsLateSize(id)) veils_.push_back(graph_.node(id).outputs[0]);
      return true;
    });
  }

  void KeepBefore(const ValueSet& quantised) {
    for (const NodeId id : nodes_) {
      const Node& node = graph_.node(id);
      if (node.outputs.empty() || !node.outputs[0] || !quantised.contains(node.outputs[0])) continue;
      const Derivation result = derivations_[node.outputs[0]];
      // A factor that became a constant would be merged into the product beside it.
      if (result.will_fold && result.reads_shape) veils_.push_back(node.outputs[0]);
      if (result.is_fixed) continue;
      const Traits traits = graph_.traits(id);
      kept_[id] |= (traits & (kElementwise | kReduction | kCostly)) != 0 && !graph_.op(id).IsOnnx("Cast");
      // A layer's bias is merged into it once its input's shape is known.
      if (graph_.op(id).IsOnnx("MatMul") && derivations_[node.inputs[1]].will_fold)
        veils_.push_back(node.inputs[0]);
    }
  }

  // A runtime merges a product with its reader only if that is its only one. So what reads its shape stays
  // too, as far as the op that uses the sizes.
  void KeepReadersOfShapes(const ValueSet& quantised) {
    SideTable<ValueId, bool> is_such_size;
    for (const NodeId id : nodes_) {
      const Node& node = graph_.node(id);
      const bool is_fixed =
          !node.outputs.empty() && node.outputs[0] && derivations_[node.outputs[0]].is_fixed;
      const auto leads_back = [&](ValueId input) {
        if (!input || is_such_size[input]) return static_cast<bool>(input);
        const NodeId producer = graph_.value(input).producer;
        return is_fixed && producer && quantised.contains(input) && Has(graph_.traits(producer), kCostly) &&
               !derivations_[input].is_fixed;
      };
      if (std::ranges::none_of(node.inputs, leads_back)) continue;
      kept_[id] = true;
      for (const ValueId output : node.outputs) {
        if (output) is_such_size[output] = is_fixed;
      }
    }
  }

  SideTable<NodeId, bool> Finish() && {
    WalkSources(std::move(veils_), [&](NodeId id) {
      const bool matters = std::ranges::any_of(graph_.node(id).outputs, [&](ValueId output) {
        return output &&
               (derivations_[output].is_veiled || (derivations_[output].is_fixed && !IsLiteral(output)));
      });
      kept_[id] |= matters;
      return matters;
    });
    return std::move(kept_);
  }

  // Comes after KeepAroundBodies.
  SideTable<NodeId, Secrecy> FindSecrets(const ValueSet& quantised) && {
    SideTable<NodeId, Secrecy> secrecy;
    for (const NodeId id : nodes_) {
      for (const ValueId output : graph_.node(id).outputs) {
        if (output && (kept_[id] || quantised.contains(output))) veils_.push_back(output);
      }
    }
    WalkSources(std::move(veils_), [&](NodeId id) {
      const bool is_veiled = std::ranges::any_of(
          graph_.node(id).outputs, [&](ValueId output) { return output && derivations_[output].is_veiled; });
      secrecy[id] = is_veiled ? Secrecy::kShape : Secrecy::kNamesakes;
      return true;
    });
    return secrecy;
  }

 private:
  bool IsLiteral(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    return graph_.constant(value) != nullptr || (producer && graph_.op(producer).IsOnnx("Constant"));
  }

  bool IsSpeltOut(ValueId value) const {
    return graph_.type(value).elements && AsConstants(*graph_.type(value).elements);
  }

  void Derive(NodeId id) {
    const Node& node = graph_.node(id);
    const OpDef* def = graph_.op(id).def;
    const bool is_plain = def != nullptr && def->infer != nullptr && RegionsOf(node).empty();
    const bool is_pure = is_plain && !HasEffects(graph_.traits(id));
    Derivation made{
        .is_fixed = is_pure, .will_fold = is_pure && def->evaluate != nullptr, .is_veiled = !is_plain};
    for (size_t i = 0; is_plain && i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (!input) continue;
      const Derivation from = derivations_[input];
      const bool is_read = !def->type_only.contains(i);
      made.is_fixed &= !is_read || from.is_fixed;
      made.will_fold &= !is_read || from.will_fold;
      made.reads_shape |= !is_read || from.reads_shape;
      // Runtimes read settings only from the constants of a node's own region.
      made.is_veiled |= from.is_veiled || (def->settings.contains(i) &&
                                           (!IsLiteral(input) || graph_.value(input).region != node.region));
    }
    made.reads_shape &= made.is_fixed;
    made.is_veiled |= graph_.op(id).IsOnnx("Reshape") && !graph_.type(node.inputs[0]).static_shape();
    for (const ValueId output : node.outputs) {
      if (!output) continue;
      derivations_[output] = made;
      derivations_[output].will_fold |= IsSpeltOut(output);
    }
  }

  // Nothing if that depends on the model's inputs.
  std::optional<bool> Runs(NodeId owner, RegionId body) const {
    const OpCall call(graph_, owner);
    if (call.Is("Scan") || (call.Is("Loop") && ops::IsSureToTurn(call))) return true;
    const std::optional<bool> condition = call.Is("If") ? call.Flag(0) : std::nullopt;
    if (!condition) return std::nullopt;
    const auto* taken =
        FindAttribute<std::vector<RegionId>>(call.attributes(), *condition ? "then_branch" : "else_branch");
    return taken != nullptr && std::ranges::count(*taken, body) > 0;
  }

  void NoteRows(NodeId loop) {
    const Node& node = graph_.node(loop);
    const std::vector<RegionId> bodies = RegionsOf(node);
    if (bodies.size() != 1 || ops::IsSureToTurn(OpCall(graph_, loop))) return;
    const std::vector<ValueId>& results = graph_.region(bodies[0]).results;  // The condition comes first.
    for (size_t i = node.inputs.size() - 2; i < node.outputs.size() && i + 1 < results.size(); ++i) {
      if (node.outputs[i] && graph_.value(node.outputs[i]).is_used() &&
          graph_.type(results[i + 1]).rank() != 0)
        veils_.push_back(results[i + 1]);
    }
  }

  // Inference cannot tell yet whether a body fits what these will turn out to be, and then it is too late.
  bool FoldsLate(ValueId value) {
    return value && derivations_[value].will_fold && !IsLiteral(value) && !IsSpeltOut(value);
  }

  void NoteLateSettings(NodeId id) {
    const Node& node = graph_.node(id);
    const OpDef* def = graph_.op(id).def;
    for (size_t i = 0; def != nullptr && i < node.inputs.size(); ++i) {
      if (def->settings.contains(i) && FoldsLate(node.inputs[i])) veils_.push_back(node.inputs[i]);
    }
  }

  bool IsLateSize(NodeId id) {
    const ValueList& outputs = graph_.node(id).outputs;
    if (outputs.size() != 1 || !outputs[0]) return false;
    const Type& type = graph_.type(outputs[0]);
    if (graph_.op(id).IsOnnx("SequenceAt") || graph_.op(id).IsOnnx("ConcatFromSequence"))
      return !type.shape || !std::ranges::all_of(*WithoutLocals(type).shape, &Dim::known);
    return type.tracked_count() > 0 && FoldsLate(outputs[0]);
  }

  // Calls visit(node) once for each node that the values come from, and goes on past those that it accepts.
  template <typename Visitor>
  void WalkSources(ValueList worklist, Visitor visit) const {
    SideTable<NodeId, bool> seen;
    while (!worklist.empty()) {
      const ValueId value = worklist.back();
      worklist.pop_back();
      if (!value) continue;
      const Value& source = graph_.value(value);
      const NodeId id = source.is_param ? graph_.region(source.region).owner : source.producer;
      if (!id || std::exchange(seen[id], true) || !visit(id)) continue;
      std::ranges::copy(graph_.node(id).inputs, std::back_inserter(worklist));
      for (const RegionId body : RegionsOf(graph_.node(id)))
        std::ranges::copy(graph_.region(body).results, std::back_inserter(worklist));
    }
  }

  const Graph& graph_;
  std::vector<NodeId> nodes_;
  SideTable<ValueId, Derivation> derivations_;
  ValueList veils_;  // Of these, a runtime must come to know no more and no less than it does.
  SideTable<NodeId, bool> kept_;
};

}  // namespace

SideTable<NodeId, bool> FindNodesThatRuntimesRelyOn(const Graph& graph, DeadBranches dead_branches) {
  const ValueSet quantised = FindWhatIsQuantised(graph);
  if (!graph.has_bodies() && quantised.empty()) return SideTable<NodeId, bool>();
  RuntimeView view(graph);
  if (graph.has_bodies()) view.KeepAroundBodies(dead_branches);
  if (!quantised.empty()) {
    view.KeepBefore(quantised);
    view.KeepReadersOfShapes(quantised);
  }
  return std::move(view).Finish();
}

SideTable<NodeId, Secrecy> FindShapesToKeepFromRuntimes(const Graph& graph) {
  const ValueSet quantised = FindWhatIsQuantised(graph);
  if (!graph.has_bodies() && quantised.empty()) return SideTable<NodeId, Secrecy>();
  RuntimeView view(graph);
  if (graph.has_bodies()) view.KeepAroundBodies(DeadBranches::kCount);
  return std::move(view).FindSecrets(quantised);
}

}  // namespace graphkiln
