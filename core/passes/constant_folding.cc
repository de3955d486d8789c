// Replaces what does not depend on the graph's inputs. A node whose inputs are all here is computed here.
// One that reads weights moves to the load stage, for the client to compute.
#include <algorithm>
#include <cmath>

#include "core/ir/op_call.h"
#include "core/ir/verifier.h"
#include "core/ops/analysis/sensitivity.h"
#include "core/ops/analysis/shape_inference.h"
#include "core/passes/load_stage_rules.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {
namespace {

bool IsAtHand(const Graph& graph, ValueId value) {
  const Tensor* tensor = graph.constant(value);
  return tensor != nullptr && !tensor->weight;
}

bool IsFinite(const Tensor& tensor) {
  return std::ranges::all_of(ReadElements<float>(tensor), [](float x) { return std::isfinite(x); });
}

class Folder {
 public:
  Folder(Graph& graph, PassContext& context)
      : graph_(graph),
        budget_(context.budget),
        keeps_rounding_(context.options.keeps_rounding),
        rewriter_(graph, context) {}

  StatusOr<bool> Run() {
    Status status;
    rewriter_.Sweep([&](NodeId node) {
      if (status.ok()) status = CatchUpTypes(node);
      if (status.ok()) Fold(node);
    });
    GK_RETURN_IF_ERROR(status);
    return rewriter_.changed();
  }

 private:
  // A fold reveals shapes that allow the next one. Following that here makes one sweep enough at any depth.
  Status CatchUpTypes(NodeId id) {
    const Node& node = graph_.node(id);
    const bool stale =
        std::ranges::any_of(node.inputs, [&](ValueId input) { return input && learned_[input]; });
    if (!stale && !InputsKnownAtLoad(id)) return OkStatus();
    GK_ASSIGN_OR_RETURN(const bool refined, RefineTypes(graph_, id));
    if (!refined) return OkStatus();
    rewriter_.NoteChange();
    for (const ValueId output : node.outputs) {
      if (output) learned_[output] = true;
    }
    return OkStatus();
  }

  void Fold(NodeId id) {
    const Node& node = graph_.node(id);
    const OpDef* def = graph_.op(id).def;
    if (HasEffects(graph_.traits(id)) || node.outputs.size() != 1 || !node.outputs[0]) return;
    if (def == nullptr) return LeaveToCaller(id);
    const Type& type = graph_.type(node.outputs[0]);
    if (std::optional<Tensor> known = KnownContent(graph_, node.outputs[0]);
        known && RegionsOf(node).empty()) {
      return Replace(id, *std::move(known));
    }
    if (def->evaluate == nullptr || !InputsKnownAtLoad(id) || !type.static_shape() || !type.byte_size())
      return;

    if ((IsApproximate(graph_, id) || ComputesInHalfPrecision(id)) && KeepsRounding(node.outputs[0])) return;

    FoldBudget budget = budget_;  // Kept only if the fold happens.
    const bool already_paid = node.inputs.empty() || node.stage == Stage::kLoad;
    if (!already_paid && !budget.TryGrow(*type.byte_size(), FreedBytes(id))) return;
    if (CanComputeHere(id) && (node.inputs.empty() || TryCompute(id, budget))) {
      std::optional<Tensor> result = Evaluate(graph_, id, {});
      if (!result || (node.stage == Stage::kRun && ComputesInHalfPrecision(id) && !IsFinite(*result))) return;
      Replace(id, *std::move(result));
    } else if (node.stage == Stage::kRun && CanLeaveToClient(graph_, id)) {
      graph_.SetStage(id, Stage::kLoad);
      rewriter_.NoteChange();
    }
    budget_ = budget;
  }

  bool KeepsRounding(ValueId value) {
    if (keeps_rounding_) return true;
    if (!rounding_grows_) rounding_grows_ = FindWhereRoundingGrows(graph_);
    return rounding_grows_->contains(value);
  }

  // The caller's own op. Its result is kept from run to run, so whoever gets the graph's results must not get
  // it.
  void LeaveToCaller(NodeId id) {
    const Node& node = graph_.node(id);
    const Type& type = graph_.type(node.outputs[0]);
    if (!Has(node.stated_traits, kFoldable) || node.stage == Stage::kLoad || !RegionsOf(node).empty() ||
        !type.static_shape() || !type.byte_size() || rewriter_.IsReturned(node.outputs[0]))
      return;
    for (const Attribute& attribute : node.attributes) {
      const auto* argument = std::get_if<Argument>(&attribute.value);
      if (argument != nullptr && argument->Count<Dim>() > 0) return;  // It may differ from run to run.
    }
    int64_t freed = 0;
    for (const ValueId input : node.inputs) {
      if (!input || !IsKnownAtLoad(graph_, input)) return;
      const NodeId producer = graph_.value(input).producer;
      if (producer && !Has(graph_.traits(producer), kView))
        freed = std::max(freed, BytesFreed(graph_, input));
    }
    if (!Has(node.stated_traits, kView) && !budget_.TryGrow(*type.byte_size(), freed)) return;
    graph_.SetStage(id, Stage::kLoad);
    rewriter_.NoteChange();
  }

  void Replace(NodeId id, Tensor tensor) {
    learned_[graph_.node(id).outputs[0]] = true;
    rewriter_.ReplaceWithConstant(id, std::move(tensor));
  }

  template <typename Predicate>
  bool AllReadInputs(NodeId id, Predicate holds) const {
    const ValueList& inputs = graph_.node(id).inputs;
    const OpDef* def = graph_.op(id).def;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && (def == nullptr || !def->type_only.contains(i)) && !holds(inputs[i])) return false;
    }
    return true;
  }

  bool InputsKnownAtLoad(NodeId id) const {
    return AllReadInputs(id, [&](ValueId input) { return IsKnownAtLoad(graph_, input); });
  }

  // Runtimes keep more bits between such ops than the type has, so what overflows here might not there.
  bool ComputesInHalfPrecision(NodeId id) const {
    const Node& node = graph_.node(id);
    const auto is_half = [&](ValueId value) {
      return value && IsFloat(graph_.type(value).dtype) && BitWidth(graph_.type(value).dtype) == 16;
    };
    return Has(graph_.traits(id), kElementwise) && is_half(node.outputs[0]) && is_half(node.inputs[0]);
  }

  int64_t FreedBytes(NodeId id) const {
    int64_t bytes = 0;
    for (const ValueId input : graph_.node(id).inputs) {
      if (input && IsKnownAtLoad(graph_, input))
        bytes = std::min(bytes + BytesFreed(graph_, input), int64_t{1} << 60U);
    }
    return bytes;
  }

  // Approximate ops are left to the client, so that every replica answers with the same bytes.
  bool CanComputeHere(NodeId id) const {
    return !IsApproximate(graph_, id) &&
           AllReadInputs(id, [&](ValueId input) { return IsAtHand(graph_, input); });
  }

  // An op that only moves data touches no more than it gives.
  bool TryCompute(NodeId id, FoldBudget& budget) const {
    const Node& node = graph_.node(id);
    const Traits traits = graph_.traits(id);
    int64_t bytes = StoredBytes(graph_.type(node.outputs[0]));
    if (!Has(traits, kMovesData)) bytes = std::max(bytes, StoredBytes(graph_.type(node.inputs[0])));
    return budget.TryCompute(bytes, Has(traits, kElementwise) ? node.inputs.size() : 1);
  }

  Graph& graph_;
  FoldBudget& budget_;
  const bool keeps_rounding_;
  std::optional<ValueSet> rounding_grows_;
  Rewriter rewriter_;
  SideTable<ValueId, bool> learned_;  // More is known of the value than when the sweep began.
};

}  // namespace

StatusOr<bool> FoldConstants(Graph& graph, PassContext& context) { return Folder(graph, context).Run(); }

}  // namespace graphkiln
