// Carries out the planner's choice of what the backward pass computes again inside its kernels. Each chosen
// node is copied to just before its readers there, so that clustering joins them.
#include "core/kernels/ir/editor.h"
#include "core/kernels/passes/passes.h"
#include "core/plan/recomputation/fused.h"

namespace graphkiln::kernels {
namespace {

// A view for primitives and library calls, and not for ATen or the caller. Kernels read through it.
bool IsPlainView(const Graph& graph, NodeId id) {
  return PrimOf(graph, id) == Prim::kView && IntOr(graph.node(id).attributes, kOwns, 0) == 0;
}

FusibleWork FindFusibleWork(const Graph& graph) {
  FusibleWork work(graph.node_capacity());
  for (const NodeId id : graph.region(kMainRegion).nodes) {
    const Prim prim = PrimOf(graph, id);
    if (IsFusible(prim) || KindOf(prim) == Kind::kLeaf || IsPlainView(graph, id))
      work[id] = InfoOf(prim).work;
  }
  return work;
}

class Recomputer {
 public:
  Recomputer(Graph& graph, LoweringContext& context, SideTable<NodeId, Repeat> repeats)
      : graph_(graph), editor_(graph, context), repeats_(std::move(repeats)) {}

  bool Run() {
    return editor_.Sweep([&](NodeId id) {
      if (editor_.is_backward() && !IsPlainView(graph_, id)) Reroute(id);
    });
  }

 private:
  ValueId Viewed(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    return IsPlainView(graph_, producer) ? graph_.node(producer).inputs[0] : value;
  }

  bool IsRecomputed(ValueId value) const {
    const NodeId producer = value ? graph_.value(Viewed(value)).producer : NodeId();
    return producer && repeats_[producer] != Repeat::kNever;
  }

  void Reroute(NodeId id) {
    const bool is_fused = IsFusible(PrimOf(graph_, id));
    ValueList inputs = graph_.node(id).inputs;
    for (ValueId& input : inputs) {
      if (!IsRecomputed(input)) continue;
      ValueId copy = is_fused ? ValueId() : stored_[Viewed(input)];
      if (!copy) copy = Rebuild(Viewed(input));
      if (!is_fused) stored_[Viewed(input)] = copy;
      input = InPlaceOf(input, copy);
    }
    if (inputs != graph_.node(id).inputs) graph_.SetInputs(id, std::move(inputs));
    if (is_fused) return;
    for (const ValueId value : std::exchange(of_this_stretch_, {})) copies_[value] = {};
  }

  ValueId InPlaceOf(ValueId input, ValueId buffer) {
    if (Viewed(input) == input) return buffer;
    return graph_.node(editor_.Repeat(graph_.value(input).producer, {buffer})).outputs[0];
  }

  // Copies the node that gives `wanted`, after those that it needs and that have no copy yet.
  ValueId Rebuild(ValueId wanted) {
    const auto is_missing = [&](ValueId input) { return IsRecomputed(input) && !copies_[Viewed(input)]; };
    for (std::vector<ValueId> stack = {wanted}; !copies_[wanted];) {
      const NodeId original = graph_.value(stack.back()).producer;
      const ValueList& inputs = graph_.node(original).inputs;
      if (const auto* missing = std::ranges::find_if(inputs, is_missing); missing != inputs.end()) {
        stack.push_back(Viewed(*missing));
        continue;
      }
      Copy(original);
      stack.pop_back();
    }
    return copies_[wanted];
  }

  void Copy(NodeId original) {
    ValueList inputs = graph_.node(original).inputs;
    for (ValueId& input : inputs)
      input = InPlaceOf(input, IsRecomputed(input) ? copies_[Viewed(input)] : Viewed(input));
    const NodeId copy = editor_.Repeat(original, std::move(inputs));
    graph_.RemoveAttribute(copy, kRecomputeAttribute);
    const ValueId output = graph_.node(original).outputs[0];
    copies_[output] = graph_.node(copy).outputs[0];
    if (repeats_[original] == Repeat::kPerStretch) of_this_stretch_.push_back(output);
  }

  Graph& graph_;
  Editor editor_;
  const SideTable<NodeId, Repeat> repeats_;
  SideTable<ValueId, ValueId> copies_;
  SideTable<ValueId, ValueId> stored_;    // Copies that a library has read.
  std::vector<ValueId> of_this_stretch_;  // Values whose copies end at the next library call.
};

}  // namespace

StatusOr<bool> RecomputeInKernels(Graph& graph, LoweringContext& context) {
  context.could_be_leaner = false;
  const auto starts_backward = [&](NodeId id) { return StartsBackward(graph, id); };
  if (std::ranges::none_of(graph.region(kMainRegion).nodes, starts_backward)) return false;
  GK_ASSIGN_OR_RETURN(FusedRecomputation chosen, ChooseFusedRecomputation(graph, FindFusibleWork(graph),
                                                                          context.planning, context.stop));
  context.could_be_leaner = !chosen.is_leanest;
  return Recomputer(graph, context, std::move(chosen.repeats)).Run();
}

}  // namespace graphkiln::kernels
