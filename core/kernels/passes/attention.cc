// Hands attention that is written out, and its gradients, to the tiled kernels. No matrix of scores is then
// stored or saved.
#include "core/kernels/ir/attention.h"

#include "core/ir/search.h"
#include "core/kernels/passes/attention_finder.h"

namespace graphkiln::kernels {
namespace {

class AttentionFuser {
 public:
  AttentionFuser(Graph& graph, LoweringContext& context)
      : graph_(graph), editor_(graph, context), memory_(graph, AllNodes(graph)) {
    const Matcher matcher(graph, context);
    const std::vector<NodeId> forward = ForwardNodesOf(graph);
    SideTable<NodeId, bool> is_forward;
    for (const NodeId id : forward) is_forward[id] = true;
    for (const NodeId id : forward) {
      std::optional<WrittenAttention> found = FindAttentionEndingAt(matcher, id);
      if (!found) continue;
      const std::vector<NodeId> ends = found->BackwardEnds();
      if (std::ranges::any_of(ends, [&](NodeId end) { return is_forward[end]; })) continue;
      parts_of_[id].push_back(fusions_.size());
      for (const NodeId end : ends) parts_of_[end].push_back(fusions_.size());
      fusions_.push_back({*std::move(found)});
    }
  }

  bool Run() {
    return editor_.Sweep([&](NodeId id) {
      for (const size_t fusion : parts_of_[id]) Replace(id, fusions_[fusion]);
    });
  }

 private:
  using Step = WrittenAttention::Step;

  struct Fusion {
    WrittenAttention found;
    std::optional<Attention> call;  // Once the forward op is there,
    std::vector<Expr> gradients;    // and the backward op.
  };

  // With the heads on an axis of their own.
  Expr ByHead(const WrittenAttention& found, ValueId value) {
    const Dims& grouped = ShapeOf(graph_, found.probabilities);
    const Dims& own = ShapeOf(graph_, value);
    const bool has_heads = grouped.size() > 3;
    const Dim heads = Product(Dims(grouped.begin() + (has_heads ? 1 : 0), grouped.end() - 2));
    return Reshape({builder_, value}, {has_heads ? grouped[0] : 1, heads, own[own.size() - 2], own.back()});
  }

  // The kernel scales first, and so is given masks that are scaled too.
  static double ScaleFrom(const WrittenAttention& found, size_t first_step) {
    double scale = 1;
    for (const Step& step : std::span(found.steps).subspan(first_step)) scale *= step.mask ? 1 : step.number;
    return scale;
  }

  // Another attention may have taken its place since it was found.
  Expr Latest(ValueId value) { return {builder_, replacements_[value] ? replacements_[value] : value}; }

  Expr OperandOf(const WrittenAttention& found, ValueId value) {
    const Expr operand = Latest(value);
    return ByHead(found, (found.gradient ? SafeFromWrites(operand, memory_) : operand).value);
  }

  Attention::Mask MaskOf(const WrittenAttention& found, size_t position) {
    const Step& step = found.steps[position];
    const double scale = ScaleFrom(found, position);
    if (step.does == Step::Does::kReplace || scale == 1)
      return {OperandOf(found, step.mask), step.replaces_where, step.number * scale};
    const Node* broadcast = MadeBy(graph_, step.mask, Prim::kBroadcast);
    const Expr scaled = Latest(broadcast ? broadcast->inputs[0] : step.mask) * scale;
    return {ByHead(found, Broadcast(scaled, ShapeOf(graph_, step.mask)).value)};
  }

  Attention CallFor(const WrittenAttention& found) {
    const Node& scores = graph_.node(found.scores);
    Attention call{OperandOf(found, scores.inputs[0]), Transpose(OperandOf(found, scores.inputs[1]), 2, 3),
                   OperandOf(found, graph_.node(found.mix).inputs[1]), ScaleFrom(found, 0)};
    for (size_t position = 0; position < found.steps.size(); ++position) {
      if (found.steps[position].mask) call.masks.push_back(MaskOf(found, position));
    }
    if (const Node* draw = MadeBy(graph_, found.kept, Prim::kBernoulli)) {
      const Node* threshold = MadeBy(graph_, RootOf(graph_, draw->inputs[2]), Prim::kScalar);
      call.dropout = {{builder_, RootOf(graph_, draw->inputs[0])},
                      IntOr(threshold->attributes, "value", 0),
                      found.dropout_scale};
    }
    call.is_safe = found.is_safe;
    return call;
  }

  // Of a tap that is only summed over the batch, and perhaps more: those other axes.
  std::optional<Axes> SumBeyondBatch(const WrittenAttention& found) const {
    const WrittenAttention::Tap& tap = found.tap;
    if (tap.readers.size() != 1 || PrimOf(graph_, tap.readers[0]) != Prim::kSum ||
        graph_.type(tap.value).rank() != 4 ||
        !ProvablyEqual(ShapeOf(graph_, tap.value), ShapeOf(graph_, found.probabilities)))
      return std::nullopt;
    const Axes axes = IntsOf(graph_.node(tap.readers[0]), kAxes);
    return axes[0] == 0 ? std::optional(Axes(axes.begin() + 1, axes.end())) : std::nullopt;
  }

  void Differentiate(Fusion& fusion) {
    const WrittenAttention& found = fusion.found;
    std::optional<WantedMaskGradient> wanted;
    if (found.tap.value) {
      // The kernel knows a place among the steps by the masks before it.
      const auto masks = std::ranges::count_if(std::span(found.steps).first(found.tap.steps),
                                               [](const Step& step) { return static_cast<bool>(step.mask); });
      wanted = {static_cast<size_t>(masks), SumBeyondBatch(found).has_value()};
    }
    const Expr gradient = Cast(ByHead(found, Latest(found.gradient).value), fusion.call->query.dtype());
    fusion.gradients = AttendBackward(*fusion.call, gradient, wanted);
  }

  void Replace(NodeId id, Fusion& fusion) {
    const WrittenAttention& found = fusion.found;
    if (id == found.mix) {
      fusion.call = CallFor(found);
      return Redirect(id, Attend(*fusion.call)[0]);
    }
    if (fusion.gradients.empty()) Differentiate(fusion);
    if (id == found.to_query) return Redirect(id, fusion.gradients[0]);
    if (id == found.to_key) return Redirect(id, Transpose(fusion.gradients[1], 2, 3));
    if (id == found.to_value) return Redirect(id, fusion.gradients[2]);

    const Expr tapped = fusion.gradients[3] * ScaleFrom(found, found.tap.steps);
    if (const std::optional<Axes> axes = SumBeyondBatch(found)) return Redirect(id, Sum(tapped, *axes));
    const Type& type = graph_.type(found.tap.value);
    ValueList inputs = graph_.node(id).inputs;
    std::ranges::replace(inputs, found.tap.value, Cast(Reshape(tapped, *type.shape), type.dtype).value);
    graph_.SetInputs(id, std::move(inputs));
  }

  void Redirect(NodeId id, const Expr& result) {
    const ValueId old = graph_.node(id).outputs[0];
    replacements_[old] = Reshape(Cast(result, graph_.type(old).dtype), ShapeOf(graph_, old)).value;
    graph_.RedirectUses(old, replacements_[old]);
  }

  Graph& graph_;
  Editor editor_;
  ExprBuilder builder_{editor_};
  const SharedMemory memory_;
  std::vector<Fusion> fusions_;
  SideTable<NodeId, std::vector<size_t>> parts_of_;  // The fusions in which a node ends.
  SideTable<ValueId, ValueId> replacements_;
};

}  // namespace

StatusOr<bool> FuseAttention(Graph& graph, LoweringContext& context) {
  return context.target->HasTiled(Prim::kAttention) && AttentionFuser(graph, context).Run();
}

}  // namespace graphkiln::kernels
