// Finds softmax(q k' * scale + mask) v in f32, with the gradients of q, k and v if there are any, and hands
// them to PyTorch's fused op. The matrix of probabilities is then neither stored nor saved.
#include <cmath>

#include "core/ir/search.h"
#include "core/kernels/ir/expr.h"
#include "core/kernels/passes/passes.h"
#include "core/passes/shared_memory.h"
#include "core/plan/costs.h"

namespace graphkiln::kernels {
namespace {

// The products are of batches of matrices, and the rest may have the batch in two axes.
struct Attention {
  NodeId scores;  // q k'
  NodeId mix;     // p v
  ValueId probabilities;
  ValueId mask;
  double scale = 1;

  ValueId gradient;  // Of the result. With none, there is no backward pass.
  NodeId to_query, to_key, to_value;

  ValueList inputs;  // Of the fused op, once it is there,
  ValueList outputs;
  ValueList gradients;  // and of its backward op.
};

class AttentionFinder {
 public:
  explicit AttentionFinder(const Graph& graph) : graph_(graph) {}

  std::optional<Attention> EndingAt(NodeId mix) const {
    const Node& node = graph_.node(mix);
    if (PrimOf(graph_, mix) != Prim::kProduct || graph_.type(node.outputs[0]).rank() != 3)
      return std::nullopt;
    Attention found{.mix = mix, .probabilities = Under(node.inputs[0], Prim::kReshape)};
    ValueId logits = LogitsOf(found.probabilities);
    if (!logits || !IsRegrouping(found.probabilities, node.inputs[0])) return std::nullopt;
    if (const Node* sum = By(logits, Prim::kAdd))
      std::tie(logits, found.mask) = std::tie(sum->inputs[0], sum->inputs[1]);
    const ValueId scores = Under(Unscaled(logits, found.scale), Prim::kReshape);
    const Node* product = By(scores, Prim::kProduct);
    if (!product || !ProvablyEqual(ShapeOf(graph_, scores), ShapeOf(graph_, node.inputs[0])))
      return std::nullopt;
    found.scores = graph_.value(scores).producer;
    const auto is_f32 = [&](ValueId value) { return !value || graph_.type(value).dtype == DType::kF32; };
    const bool is_covered =
        is_f32(scores) && is_f32(node.outputs[0]) && is_f32(found.mask) && std::isnormal(found.scale) &&
        found.scale > 0 &&
        ProvablyEqual(ShapeOf(graph_, product->inputs[0]), ShapeOf(graph_, node.outputs[0]));
    const size_t readers = Readers(found.probabilities).size();
    return is_covered && (readers == 1 || (readers == 4 && FindGradients(found))) ? std::optional(found)
                                                                                  : std::nullopt;
  }

 private:
  const Node* By(ValueId value, Prim prim) const { return MadeBy(graph_, value, prim); }
  ValueId InputOf(ValueId value, Prim prim, size_t position) const {
    return By(value, prim) ? By(value, prim)->inputs[position] : ValueId();
  }
  ValueId Under(ValueId value, Prim prim) const {
    return By(value, prim) ? By(value, prim)->inputs[0] : value;
  }

  double NumberIn(ValueId value) const {
    const Node* scalar = By(Under(value, Prim::kBroadcast), Prim::kScalar);
    return scalar ? AttributeOr(scalar->attributes, "value", 0.0) : NAN;
  }

  ValueId Unscaled(ValueId value, double& scale) const {
    const Node* node = By(value, Prim::kMul) ? By(value, Prim::kMul) : By(value, Prim::kDiv);
    if (!node || std::isnan(NumberIn(node->inputs[1]))) return value;
    scale = By(value, Prim::kMul) ? NumberIn(node->inputs[1]) : 1 / NumberIn(node->inputs[1]);
    return node->inputs[0];
  }

  // What a reduction of each row was taken of.
  ValueId ReducedIn(ValueId value, Prim prim) const {
    const Node* node = By(Under(value, Prim::kBroadcast), prim);
    return node && IntsOf(*node, kAxes) == Axes{std::ssize(ShapeOf(graph_, value)) - 1} ? node->inputs[0]
                                                                                        : ValueId();
  }

  ValueId LogitsOf(ValueId softmax) const {
    const ValueId powers = InputOf(softmax, Prim::kMul, 0);
    const Node* inverse = By(Under(InputOf(softmax, Prim::kMul, 1), Prim::kBroadcast), Prim::kDiv);
    const Node* shift = By(InputOf(powers, Prim::kExp, 0), Prim::kSub);
    const bool is_softmax = inverse != nullptr && shift != nullptr && NumberIn(inverse->inputs[0]) == 1 &&
                            ReducedIn(inverse->inputs[1], Prim::kSum) == powers &&
                            ReducedIn(shift->inputs[1], Prim::kMax) == shift->inputs[0];
    return is_softmax ? shift->inputs[0] : ValueId();
  }

  bool IsRegrouping(ValueId grouped, ValueId batch) const {
    const Dims& shape = ShapeOf(graph_, grouped);
    return (shape.size() == 3 || shape.size() == 4) &&
           ProvablyEqual(std::span(shape).last(2), std::span(ShapeOf(graph_, batch)).last(2));
  }

  std::vector<NodeId> Readers(ValueId value) const {
    std::vector<NodeId> readers = UsersOf(graph_, value);
    for (size_t i = 0; i < readers.size();) {
      if (KindOf(PrimOf(graph_, readers[i])) != Kind::kReindexing) {
        ++i;
        continue;
      }
      std::ranges::copy(UsersOf(graph_, graph_.node(readers[i]).outputs[0]), std::back_inserter(readers));
      readers.erase(readers.begin() + static_cast<ptrdiff_t>(i));
    }
    return readers;
  }

  bool AreTransposes(ValueId a, ValueId b) const {
    const auto axes_of = [&](ValueId value) {
      return By(value, Prim::kPermute) ? IntsOf(*By(value, Prim::kPermute), kAxes) : Axes{0, 1, 2};
    };
    const Axes axes = axes_of(a);
    return Under(a, Prim::kPermute) == Under(b, Prim::kPermute) &&
           axes_of(b) == Axes{axes[0], axes[2], axes[1]};
  }

  const Node* BatchProduct(NodeId id) const {
    return PrimOf(graph_, id) == Prim::kProduct && graph_.type(graph_.node(id).outputs[0]).rank() == 3
               ? &graph_.node(id)
               : nullptr;
  }

  // dv = p' do, dp = do v', ds = p * (dp - sum(dp * p)) * scale, dq = ds k, and dk' = q' ds.
  bool FindGradients(Attention& found) const {
    const Node& mix = graph_.node(found.mix);
    ValueId of_logits;
    for (const NodeId id : Readers(found.probabilities)) {
      const Node& node = graph_.node(id);
      if (BatchProduct(id) && AreTransposes(node.inputs[0], mix.inputs[0]))
        std::tie(found.to_value, found.gradient) = std::tie(id, node.inputs[1]);
      if (PrimOf(graph_, id) == Prim::kMul && node.inputs[0] == found.probabilities)
        of_logits = node.outputs[0];
    }
    const Node* centred = By(InputOf(of_logits, Prim::kMul, 1), Prim::kSub);
    const Node* weighted = centred ? By(ReducedIn(centred->inputs[1], Prim::kSum), Prim::kMul) : nullptr;
    if (!found.gradient || weighted == nullptr ||
        weighted->inputs != ValueList{centred->inputs[0], found.probabilities})
      return false;
    const Node* of_probabilities =
        BatchProduct(graph_.value(Under(centred->inputs[0], Prim::kReshape)).producer);
    if (of_probabilities == nullptr || of_probabilities->inputs[0] != found.gradient ||
        !AreTransposes(of_probabilities->inputs[1], mix.inputs[1]))
      return false;

    ValueId of_scores = of_logits;
    double scale = 1;
    if (const NodeId user = OnlyUserOf(graph_, of_logits); user && IsFusible(PrimOf(graph_, user)))
      of_scores = graph_.node(user).outputs[0];
    return Unscaled(of_scores, scale) == of_logits && scale == found.scale &&
           FindLastProducts(found, of_scores);
  }

  bool FindLastProducts(Attention& found, ValueId of_scores) const {
    const Node& scores = graph_.node(found.scores);
    const auto is_of_scores = [&](ValueId value) {
      return Under(value, Prim::kReshape) == of_scores &&
             ProvablyEqual(ShapeOf(graph_, value), ShapeOf(graph_, scores.outputs[0]));
    };
    const std::vector<NodeId> readers = Readers(of_scores);
    for (const NodeId id : readers) {
      const Node* product = BatchProduct(id);
      if (product && is_of_scores(product->inputs[0]) && AreTransposes(product->inputs[1], scores.inputs[1]))
        found.to_query = id;
      if (product && is_of_scores(product->inputs[1]) && AreTransposes(product->inputs[0], scores.inputs[0]))
        found.to_key = id;
    }
    return readers.size() == 2 && found.to_query && found.to_key;
  }

  const Graph& graph_;
};

class AttentionFuser {
 public:
  AttentionFuser(Graph& graph, LoweringContext& context)
      : graph_(graph), editor_(graph, context), memory_(graph, AllNodes(graph)) {
    const AttentionFinder finder(graph);
    SideTable<NodeId, bool> is_forward;
    const std::vector<NodeId>& nodes = graph.region(kMainRegion).nodes;
    for (const NodeId id : nodes) {
      if (StartsBackward(graph, id)) break;
      is_forward[id] = true;
    }
    for (const NodeId id : nodes) {
      const std::optional<Attention> found = is_forward[id] ? finder.EndingAt(id) : std::nullopt;
      if (!found) continue;
      const auto is_late = [&](NodeId product) {
        return !product || (!is_forward[product] && part_of_[product] == 0);
      };
      if (!std::ranges::all_of(std::array{found->to_query, found->to_key, found->to_value}, is_late))
        continue;
      found_.push_back(*found);
      for (const NodeId product : {found->mix, found->to_query, found->to_key, found->to_value}) {
        if (product) part_of_[product] = found_.size();
      }
    }
  }

  bool Run() {
    return editor_.Sweep([&](NodeId id) {
      if (part_of_[id] == 0) return;
      Attention& attention = found_[part_of_[id] - 1];
      const Expr result = id == attention.mix ? Forward(attention) : Backward(attention, id);
      const ValueId old = graph_.node(id).outputs[0];
      graph_.RedirectUses(old, Reshape(result, ShapeOf(graph_, old)).value);
    });
  }

 private:
  // With the heads on an axis of their own.
  Expr ByHead(const Attention& attention, ValueId value) {
    Dims shape = ShapeOf(graph_, attention.probabilities);
    if (shape.size() == 3) shape.insert(shape.begin(), 1);
    std::ranges::copy(std::span(ShapeOf(graph_, value)).last(2), shape.end() - 2);
    return Reshape({builder_, value}, shape);
  }

  // The traced backward pass does not read the mask, so the job may have changed it by then.
  ValueId MaskToSave(const Attention& attention) {
    if (!attention.gradient || !memory_.IsWritten(RootOf(graph_, attention.mask))) return attention.mask;
    const Node* broadcast = MadeBy(graph_, attention.mask, Prim::kBroadcast);
    const Expr narrow(builder_, broadcast ? broadcast->inputs[0] : attention.mask);
    const Expr copy = builder_.Make(Prim::kCopy, {narrow.value}, narrow.dtype(), narrow.shape());
    return Broadcast(copy, ShapeOf(graph_, attention.mask)).value;
  }

  ValueList Emit(Prim prim, const Attention& attention, const ValueList& inputs,
                 const std::vector<Dims>& shapes, int64_t products) {
    ValueList outputs;
    for (const Dims& shape : shapes)
      outputs.push_back(editor_.NewValue({DType::kF32, shape}, InfoOf(prim).name));
    const int64_t each = planning::OperationsOf(graph_.node(attention.mix));
    editor_.Define(prim, inputs, outputs,
                   {{"scale", attention.scale}, {std::string(kOperationsAttribute), products * each}});
    return outputs;
  }

  Expr Forward(Attention& attention) {
    const Node& scores = graph_.node(attention.scores);
    const Expr query = ByHead(attention, scores.inputs[0]);
    attention.inputs = {query.value, Transpose(ByHead(attention, scores.inputs[1]), 2, 3).value,
                        ByHead(attention, graph_.node(attention.mix).inputs[1]).value};
    if (attention.mask) attention.inputs.push_back(ByHead(attention, MaskToSave(attention)).value);
    attention.outputs = Emit(Prim::kAttention, attention, attention.inputs,
                             {query.shape(), {query.shape().begin(), query.shape().end() - 1}}, 2);
    return {builder_, attention.outputs[0]};
  }

  Expr Backward(Attention& attention, NodeId product) {
    if (attention.gradients.empty()) {
      ValueList inputs = {ByHead(attention, graph_.node(attention.to_value).inputs[1]).value,
                          attention.outputs[0], attention.outputs[1]};
      inputs.insert(inputs.end(), attention.inputs.begin(), attention.inputs.end());
      std::vector<Dims> shapes;
      for (const ValueId input : std::span(attention.inputs).first(3))
        shapes.push_back(ShapeOf(graph_, input));
      attention.gradients = Emit(Prim::kAttentionBackward, attention, inputs, shapes, 5);
    }
    if (product == attention.to_key) return Transpose({builder_, attention.gradients[1]}, 2, 3);
    return {builder_, attention.gradients[product == attention.to_query ? 0 : 2]};
  }

  Graph& graph_;
  Editor editor_;
  ExprBuilder builder_{editor_};
  const SharedMemory memory_;
  std::vector<Attention> found_;
  SideTable<NodeId, size_t> part_of_;  // One more than its index.
};

}  // namespace

StatusOr<bool> FuseAttention(Graph& graph, LoweringContext& context) {
  return AttentionFuser(graph, context).Run();
}

}  // namespace graphkiln::kernels
