// Hands a head and its loss to two library calls, which go through the classes a few at a time. Neither the
// log-probabilities nor the gradient of the logits then exist, and the logits only if something else reads
// them. What is left of the loss is arithmetic on one number for each row. docs/executables.md defines the
// calls.
#include "core/ir/search.h"
#include "core/kernels/ir/indexing.h"
#include "core/kernels/passes/head_finder.h"
#include "core/plan/costs.h"

namespace graphkiln::kernels {
namespace {

// A call's tensors, of which most are optional.
struct NamedInputs {
  void Add(std::string_view name, const Expr& tensor) {
    names.emplace_back(name);
    values.push_back(tensor.value);
  }

  std::vector<std::string> names;
  ValueList values;
};

class HeadFuser {
 public:
  HeadFuser(Graph& graph, LoweringContext& context)
      : graph_(graph), context_(context), editor_(graph, context), memory_(graph, AllNodes(graph)) {
    const Matcher matcher(graph, context);
    const std::vector<NodeId> forward = ForwardNodesOf(graph);
    SideTable<NodeId, size_t> places;  // From 1, in the forward pass.
    for (size_t place = 0; const NodeId id : forward) places[id] = ++place;
    for (const NodeId id : forward) {
      std::optional<HeadAndLoss> found = FindHeadBefore(matcher, id);
      if (!found || (found->sum && (places[found->sum] == 0 || NeedsItsOwnResults(*found, places)))) continue;
      const std::vector<NodeId> ends = found->BackwardEnds();
      if (std::ranges::any_of(ends, [&](NodeId end) { return places[end] > 0 || fusion_of_[end] > 0; }))
        continue;
      fusions_.push_back({.found = *found, .holds_logits = ShouldHoldLogits(matcher, *found)});
      fusion_of_[id] = fusions_.size();
      for (const NodeId end : ends) fusion_of_[end] = fusions_.size();
    }
  }

  bool Run() {
    return editor_.Sweep([&](NodeId id) {
      if (fusion_of_[id] == 0) return;
      Fusion& fusion = fusions_[fusion_of_[id] - 1];
      if (id == fusion.found.pick) return Forward(fusion);
      if (!std::exchange(fusion.has_backward, true)) Backward(fusion);
    });
  }

 private:
  struct Fusion {
    HeadAndLoss found;
    bool holds_logits = false;
    bool has_backward = false;
    NamedInputs saved;  // What the backward call has from the forward pass.
  };

  // One call gives both the picks and the sums, so neither may decide the other's classes or weights.
  bool NeedsItsOwnResults(const HeadAndLoss& found, const SideTable<NodeId, size_t>& places) const {
    const size_t first = std::min(places[found.pick], places[found.sum]);
    absl::flat_hash_set<NodeId> seen;
    for (ValueList pending = {graph_.node(found.pick).inputs[1], found.class_weights}; !pending.empty();) {
      const NodeId producer = pending.back() ? graph_.value(pending.back()).producer : NodeId();
      pending.pop_back();
      if (!producer || places[producer] < first || !seen.insert(producer).second) continue;
      const ValueList& inputs = graph_.node(producer).inputs;
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
    return seen.contains(found.pick) || seen.contains(found.sum);
  }

  // Where the job gets the logits, keeping them until the backward pass saves a product. They are a large
  // part of any budget, though.
  bool ShouldHoldLogits(const Matcher& matcher, const HeadAndLoss& found) const {
    const auto returns_them = [&](NodeId sink) {
      return PrimOf(graph_, sink) == Prim::kStore && memory_.IsReturned(graph_.node(sink).outputs[0]) &&
             RootOf(graph_, graph_.node(sink).inputs[0]) == found.logits;
    };
    return context_.target->limits().checks_logits && found.classes && !context_.planning.Limits() &&
           RecomputePolicyOf(graph_.node(found.product)) != "prefer" &&
           std::ranges::any_of(matcher.Sinks(graph_.value(found.logits).producer), returns_them);
  }

  Expr Of(ValueId value) { return {builder_, value}; }
  static Expr Flat(const Expr& x) { return Reshape(x, {Product(x.shape())}); }
  static Dims OneClassOf(Dims shape) {
    shape.back() = 1;
    return shape;
  }
  Dims RowsOf(const HeadAndLoss& found) const { return OneClassOf(ShapeOf(graph_, found.log_probabilities)); }
  Expr ForEachRow(const HeadAndLoss& found, const Expr& x, DType dtype) {
    return Flat(Cast(Broadcast(x, RowsOf(found)), dtype));
  }

  // For each row after those steps: which it was before them, or -1 if they made it of zeros. Nothing if they
  // move no row.
  std::optional<Expr> SourcesThrough(std::span<const NodeId> steps) {
    const auto moves_none = [&](NodeId id) {
      return PrimOf(graph_, id) == Prim::kCopy || PrimOf(graph_, id) == Prim::kReshape;
    };
    if (std::ranges::all_of(steps, moves_none)) return std::nullopt;
    const Dims first = OneClassOf(ShapeOf(graph_, graph_.node(steps[0]).inputs[0]));
    Expr rows = Reshape(builder_.Position(Product(first)), first);
    for (const NodeId id : steps) {
      const Node& node = graph_.node(id);
      const Prim prim = PrimOf(graph_, id);
      const Dims shape = OneClassOf(ShapeOf(graph_, node.outputs[0]));
      if (prim == Prim::kGatherOr) {
        const Expr index = Broadcast(Of(MadeBy(graph_, node.inputs[1], Prim::kBroadcast)->inputs[0]), shape);
        rows = Gather(rows, {index}, builder_.Integer(-1));
      } else if (prim != Prim::kCopy) {
        Attributes attributes = node.attributes;
        std::erase_if(attributes, [](const Attribute& each) { return each.name == kRecomputeAttribute; });
        rows = builder_.Make(prim, {rows.value}, DType::kI64, shape, std::move(attributes));
      }
    }
    return Flat(rows);
  }

  ValueList Emit(Prim prim, const HeadAndLoss& found, const NamedInputs& inputs,
                 const std::vector<Type>& types, int64_t products, Attributes attributes) {
    const Node& product = graph_.node(found.product);
    const Dims& shape = ShapeOf(graph_, product.inputs[0]);
    const double rows = graph_.Estimate(shape[0]);
    const double features = graph_.Estimate(shape[1]);
    // The most that the job takes at once.
    const double classes =
        std::min(graph_.Estimate(ShapeOf(graph_, product.outputs[0])[1]),
                 std::max(384.0, context_.target->limits().logits_in_tile / std::max(rows, 1.0)));
    const double scratch =
        prim == Prim::kHeadLoss ? 2 * rows * classes : 2 * rows * classes + (3 * rows + classes) * features;
    attributes.insert(attributes.end(),
                      {{"tensors", inputs.names},
                       {std::string(kScratchAttribute),
                        static_cast<int64_t>(std::min<double>(sizeof(float) * scratch, kMaxValueBytes))},
                       {std::string(kOperationsAttribute), products * planning::OperationsOf(product)}});
    ValueList outputs;
    for (const Type& type : types) outputs.push_back(editor_.NewValue(type, InfoOf(prim).name));
    editor_.Define(prim, inputs.values, outputs, std::move(attributes));
    return outputs;
  }

  void Redirect(NodeId id, ValueId result) {
    const Type& old = graph_.type(graph_.node(id).outputs[0]);
    graph_.RedirectUses(graph_.node(id).outputs[0], Reshape(Cast(Of(result), old.dtype), *old.shape).value);
  }

  void Forward(Fusion& fusion) {
    const HeadAndLoss& found = fusion.found;
    const Node& product = graph_.node(found.product);
    NamedInputs inputs;
    const auto operand = [&](ValueId value) {
      return found.classes ? SafeFromWrites(Of(value), memory_) : Of(value);
    };
    inputs.Add("inputs", operand(product.inputs[0]));
    inputs.Add("weight", operand(product.inputs[1]));
    if (found.bias) inputs.Add("bias", Flat(operand(found.bias)));
    if (const std::optional<Expr> sources = SourcesThrough(found.to_loss)) inputs.Add("logit_rows", *sources);
    const Expr logits = Reshape(Of(found.logits), ShapeOf(graph_, product.outputs[0]));
    if (fusion.holds_logits)
      inputs.Add("logits", builder_.Make(Prim::kBorrow, {logits.value}, logits.dtype(), logits.shape()));
    fusion.saved = inputs;
    if (found.has_other_readers && !fusion.holds_logits) inputs.Add("logits", logits);
    inputs.Add("classes", Flat(Cast(Of(graph_.node(found.pick).inputs[1]), DType::kI64)));
    if (found.class_weights) inputs.Add("class_weights", Flat(Cast(Of(found.class_weights), DType::kF32)));

    const Dim rows = Product(RowsOf(found));
    const Type by_row{DType::kF32, Dims{rows}};
    const ValueList outputs = Emit(Prim::kHeadLoss, found, inputs,
                                   {by_row, by_row, by_row, by_row, {DType::kF64, Dims{logits.size(0)}}},
                                   found.has_other_readers ? 0 : 1,
                                   {{"gives_sums", int64_t{found.sum ? 1 : 0}},
                                    {"gives_checksums", int64_t{fusion.holds_logits ? 1 : 0}}});
    Redirect(found.pick, outputs[0]);
    if (found.sum) Redirect(found.sum, outputs[1]);
    fusion.saved.Add("largest", Of(outputs[2]));
    fusion.saved.Add("totals", Of(outputs[3]));
    if (fusion.holds_logits) fusion.saved.Add("checksums", Of(outputs[4]));
  }

  void Backward(const Fusion& fusion) {
    const HeadAndLoss& found = fusion.found;
    const Node& product = graph_.node(found.product);
    const Type& logits = graph_.type(product.outputs[0]);
    NamedInputs inputs = fusion.saved;
    inputs.Add("classes", ForEachRow(found, Of(found.classes), DType::kI64));
    for (const auto& [name, term] : {std::pair("picked", found.picked), {"spread", found.spread}}) {
      if (term.exists())
        inputs.Add(name, ForEachRow(found, term.by_row ? Of(term.by_row) : builder_.Number(1), DType::kF32));
      if (term.by_class)
        inputs.Add(std::string(name) + "_weights", Flat(Cast(Of(term.by_class), DType::kF32)));
    }
    if (const std::optional<Expr> sources = SourcesThrough(found.to_head)) inputs.Add("loss_rows", *sources);
    if (found.added) inputs.Add("added", Reshape(Of(found.added), *logits.shape));

    std::vector<Type> types;
    std::vector<std::string> gives;
    for (const auto& [name, end] :
         {std::pair("inputs", found.to_inputs),
          {found.gives_weight_by_class ? "weight_by_class" : "weight", found.to_weight},
          {"bias", found.to_bias}}) {
      if (!end) continue;
      types.push_back(end == found.to_bias ? Type{DType::kF32, Dims{1, logits.shape->back()}}
                                           : graph_.type(graph_.node(end).outputs[0]));
      gives.emplace_back(name);
    }
    const ValueList outputs =
        Emit(Prim::kHeadLossBackward, found, inputs, types, fusion.holds_logits ? 2 : 3, {{"gives", gives}});
    for (size_t i = 0; const NodeId end : found.BackwardEnds()) Redirect(end, outputs[i++]);
  }

  Graph& graph_;
  const LoweringContext& context_;
  Editor editor_;
  ExprBuilder builder_{editor_};
  const SharedMemory memory_;
  std::vector<Fusion> fusions_;
  SideTable<NodeId, size_t> fusion_of_;  // One more than its index.
};

}  // namespace

StatusOr<bool> FuseHeadAndLoss(Graph& graph, LoweringContext& context) {
  return HeadFuser(graph, context).Run();
}

}  // namespace graphkiln::kernels
