// Gives each primitive's output a place in memory, as if each were stored. Afterwards every input is a buffer
// or one view of a buffer, and neither stores nor reindexing primitives are left. A copy that this adds costs
// nothing if clustering puts it in its producer's kernel.
#include "core/ir/search.h"
#include "core/kernels/aten/call.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/library_layouts.h"
#include "core/kernels/passes/passes.h"
#include "core/passes/shared_memory.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

bool HasChosenLayout(const Node& node) {
  return FindAttribute<int64_t>(node.attributes, kChannelsLastAttribute) != nullptr ||
         FindAttribute<int64_t>(node.attributes, kFollowsAttribute) != nullptr;
}

class LayoutChooser {
 public:
  LayoutChooser(Graph& graph, LoweringContext& context)
      : graph_(graph),
        editor_(graph, context),
        memory_(graph, AllNodes(graph)),
        sizes_(graph, context.planning.terms.bounds),
        is_on_cpu_(context.target->device() == "cpu") {
    bool is_backward = false;
    for (const NodeId id : graph.region(kMainRegion).nodes) {
      const Node& node = graph.node(id);
      is_backward |= StartsBackward(graph, id);
      if (KindOf(PrimOf(graph, id)) == Kind::kReindexing) {
        roots_[node.outputs[0]] = Root(node.inputs[0]);
        continue;
      }
      for (const ValueId input : node.inputs) {
        if (!input) continue;
        ++readers_[Root(input)].count;
        readers_[Root(input)].in_backward |= is_backward;
      }
    }
  }

  bool Run() {
    return editor_.Sweep([&](NodeId id) {
      const Prim prim = PrimOf(graph_, id);
      if (KindOf(prim) == Kind::kReindexing) Reindex(id, prim);
      if (KindOf(prim) == Kind::kIndexing) {
        FollowTable(id);
      } else if (IsFusible(prim) || prim == Prim::kConcat) {
        Follow(id, prim);
      }
      if (prim == Prim::kGroupRows || IsHeadLoss(prim)) ReadAsTheyLie(id);
      if (prim == Prim::kBorrow)
        graph_.SetInputs(id, {View(CopiedInto({0, 1}, Find(graph_.node(id).inputs[0])))});
      if (prim == Prim::kProduct) LayOutProduct(id);
      if (KindOf(prim) == Kind::kTiled) LayOutTiled(id, prim);
      if (prim == Prim::kStore) Store(id);
      if (prim == Prim::kNone && HasChosenLayout(graph_.node(id))) LayOutImages(id);
      if (Has(graph_.traits(id), kRestrides)) SkipToView(id);
    });
  }

 private:
  struct Readers {
    uint32_t count = 0;
    bool in_backward = false;
  };

  ValueId Root(ValueId value) { return roots_[value] ? roots_[value] : value; }
  DType DTypeOf(const Strided& tensor) const { return graph_.type(tensor.buffer).dtype; }
  bool IsLeaf(const Strided& tensor) const {
    return KindOf(ProducerOf(graph_, tensor.buffer)) == Kind::kLeaf;
  }

  Strided Find(ValueId value) const {
    const auto found = places_.find(value);
    return found == places_.end() ? Strided::Whole(graph_, value) : found->second;
  }

  ValueId View(const Strided& tensor) {
    const Type type = StridedType(DTypeOf(tensor), tensor.shape, tensor.strides);
    Require(tensor.offset.known(), "strides that are too intricate");
    if (tensor.offset.Is(0) && type == graph_.type(tensor.buffer)) return tensor.buffer;
    return editor_.Emit(Prim::kView, {tensor.buffer}, type,
                        {{std::string(kOffset), SizeAttribute(tensor.offset)}});
  }

  static Prim CopyOf(DType dtype) { return IsStorable(dtype) ? Prim::kCopy : Prim::kRelayout; }

  Strided Copy(const Strided& tensor, const Axes& order) {
    const Type type = StridedType(DTypeOf(tensor), tensor.shape, DenseStrides(tensor.shape, order));
    const ValueId copy = editor_.Emit(CopyOf(type.dtype), {View(tensor)}, type);
    is_free_[copy] = true;
    return Strided::Whole(graph_, copy);
  }

  // For a library, which can read only memory.
  Strided InMemory(const Strided& tensor) { return IsLeaf(tensor) ? Copy(tensor, tensor.Order()) : tensor; }

  void Place(ValueId output, const Axes& order) {
    const Type& type = graph_.type(output);
    graph_.SetType(output, StridedType(type.dtype, *type.shape, DenseStrides(*type.shape, order)));
    is_free_[output] = true;
  }

  void Reindex(NodeId id, Prim prim) {
    const Node& node = graph_.node(id);
    const Dims& shape = ShapeOf(graph_, node.outputs[0]);
    ValueId source = node.inputs[0];
    // The shape in between might need a copy.
    if (const Node* earlier = MadeBy(graph_, source, Prim::kReshape); earlier && prim == Prim::kReshape)
      source = earlier->inputs[0];
    Strided tensor = Find(source);
    if (prim == Prim::kPermute) {
      tensor = tensor.Permuted(IntsOf(node, kAxes));
    } else if (prim == Prim::kBroadcast) {
      tensor = tensor.BroadcastTo(shape);
    } else if (prim == Prim::kSlice) {
      tensor = tensor.Sliced(IntOr(node.attributes, "axis", 0), SizeOf(node.attributes, "start"),
                             IntOr(node.attributes, "step", 1), shape);
    } else {
      std::optional<Strided> reshaped = tensor.Reshaped(shape);
      if (!reshaped) reshaped = Copy(tensor, tensor.OrderToReshape(shape)).Reshaped(shape);
      Require(reshaped.has_value(), "strides that are too intricate");
      tensor = *std::move(reshaped);
    }
    places_[node.outputs[0]] = std::move(tensor);
  }

  // The largest input leads. Among equals, one that is not row-major has been laid out for a reason.
  void Follow(NodeId id, Prim prim) {
    ValueList inputs = graph_.node(id).inputs;
    std::pair<double, bool> best(-1, false);
    Axes order;
    for (ValueId& input : inputs) {
      const Strided tensor = prim == Prim::kConcat ? InMemory(Find(input)) : Find(input);
      Axes own = tensor.Order();
      if (const std::pair weight(IsLeaf(tensor) ? 0 : tensor.Volume(), !std::ranges::is_sorted(own));
          weight > best) {
        best = weight;
        order = std::move(own);
      }
      input = View(tensor);
    }
    graph_.SetInputs(id, std::move(inputs));
    Place(graph_.node(id).outputs[0], order);
  }

  // The result lies as the elements that it reads would, if each index counted up.
  void FollowTable(NodeId id) {
    ValueList inputs = graph_.node(id).inputs;
    const ValueId output = graph_.node(id).outputs[0];
    const Strided table = Find(inputs[0]);
    Strided read = Strided::Whole(graph_, output);
    const size_t indices = table.shape.size() - read.shape.size();
    std::ranges::copy(std::span(table.strides).subspan(indices), read.strides.begin());
    for (size_t i = 0; i < indices; ++i) {
      const Strided index = Find(inputs[1 + i]);
      for (size_t axis = 0; axis < read.shape.size(); ++axis)
        read.strides[axis] = read.strides[axis] + table.strides[i] * index.strides[axis];
    }
    for (ValueId& input : inputs) input = View(Find(input));
    graph_.SetInputs(id, std::move(inputs));
    Place(output, read.Order());
  }

  void ReadAsTheyLie(NodeId id) {
    ValueList inputs = graph_.node(id).inputs;
    for (ValueId& input : inputs) input = View(InMemory(Find(input)));
    graph_.SetInputs(id, std::move(inputs));
    for (const ValueId output : graph_.node(id).outputs) is_free_[output] = true;
  }

  Strided CopiedUnless(bool (*suits)(const Strided&), ValueId value) {
    const Strided tensor = Find(value);
    return !IsLeaf(tensor) && suits(tensor) ? tensor : Copy(tensor, AxesBetween(0, std::ssize(tensor.shape)));
  }

  Strided CopiedInto(const Axes& format, const Strided& tensor) {
    const std::optional<Strided> as_it_lies = InFormat(tensor, format);
    return as_it_lies && !IsLeaf(tensor) ? *as_it_lies : Copy(tensor, format);
  }

  // Whether its only reader, after regrouping the batch, transposes it.
  bool IsWantedTransposed(ValueId product) const {
    const auto matrix = [&](ValueId value) { return std::span(ShapeOf(graph_, value)).last(2); };
    NodeId user = OnlyUserOf(graph_, product);
    if (PrimOf(graph_, user) == Prim::kReshape) {
      const ValueId regrouped = graph_.node(user).outputs[0];
      if (graph_.type(regrouped).rank() < 2 || !ProvablyEqual(matrix(regrouped), matrix(product)))
        return false;
      user = OnlyUserOf(graph_, regrouped);
    }
    if (PrimOf(graph_, user) != Prim::kPermute) return false;
    const Axes axes = IntsOf(graph_.node(user), kAxes);
    return axes.back() == std::ssize(axes) - 2;
  }

  void LayOutProduct(NodeId id) {
    const Node& node = graph_.node(id);
    const ValueId output = node.outputs[0];
    const Strided left = CopiedUnless(SuitsProduct, node.inputs[0]);
    const Strided right = CopiedUnless(SuitsProduct, node.inputs[1]);
    is_free_[output] = true;
    if (node.inputs.size() == 3)
      return graph_.SetInputs(id, {View(left), View(right), View(InMemory(Find(node.inputs[2])))});
    if (!IsWantedTransposed(output)) return graph_.SetInputs(id, {View(left), View(right)});
    const Axes swapped = WithLastTwoSwapped(left.shape.size());
    graph_.SetInputs(id, {View(right.Permuted(swapped)), View(left.Permuted(swapped))});
    graph_.SetType(output, {DTypeOf(left), Find(output).Permuted(swapped).shape});
    places_[output] = Find(output).Permuted(swapped);
  }

  // Their outputs have strides already. Attention takes any, and a convolution needs its two images channels
  // last.
  void LayOutTiled(NodeId id, Prim prim) {
    ValueList inputs = graph_.node(id).inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_image = prim == Prim::kDepthwiseBackward && i < 2;
      inputs[i] = View(is_image ? CopiedInto(ChannelsLast(), Find(inputs[i])) : InMemory(Find(inputs[i])));
    }
    graph_.SetInputs(id, std::move(inputs));
    for (const ValueId output : graph_.node(id).outputs) is_free_[output] = true;
  }

  // oneDNN reads images in place, and copies weights. For the gradient of a depthwise weight wider than 3, it
  // takes a kibibyte for each element.
  int64_t ScratchOfConvolution(ValueId weight, bool is_backward) const {
    const Dims& shape = ShapeOf(graph_, weight);
    const int64_t bytes = sizes_.bytes(weight).value_or(0);
    if (!is_backward) return 2 * bytes;
    return shape[1].Is(1) && graph_.Estimate(shape[3]) > 3 ? 256 * bytes : 3 * bytes;
  }

  void LayOutImages(NodeId id) {
    const Node& node = graph_.node(id);
    const int64_t images = IntOr(node.attributes, kChannelsLastAttribute, 0);
    const int64_t leader = IntOr(node.attributes, kFollowsAttribute, 0);
    const bool is_last = images > 0 || Find(node.inputs[leader]).Order() == ChannelsLast();
    if (images > 0 && is_on_cpu_)
      graph_.SetAttribute(id, kScratchAttribute, ScratchOfConvolution(node.inputs[images], images > 1));

    ValueList inputs = node.inputs;
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      if (graph_.type(inputs[i]).elements) continue;
      const Strided tensor = Find(inputs[i]);
      const Axes row_major = AxesBetween(0, std::ssize(tensor.shape));
      const bool is_weight = images > 0 && i == images;
      const bool goes_last = is_weight ? !InFormat(tensor, row_major) : is_last && tensor.shape.size() == 4;
      inputs[i] = View(CopiedInto(goes_last ? ChannelsLast() : row_major, tensor));
    }
    graph_.SetInputs(id, std::move(inputs));
    graph_.RemoveAttribute(id, kChannelsLastAttribute);
    graph_.RemoveAttribute(id, kFollowsAttribute);
    for (const ValueId output : node.outputs) {
      const Type& type = graph_.type(output);
      if (IsKnownTensor(type))
        Place(output, is_last && type.rank() == 4 ? ChannelsLast() : AxesBetween(0, std::ssize(*type.shape)));
    }
  }

  // The stored tensor can be the buffer itself, unless a write to it would then reach another reader.
  bool CanHandOver(const Strided& tensor, ValueId source, ValueId stored) {
    const Strided whole = Strided::Whole(graph_, tensor.buffer);
    const Strided wanted = Strided::Whole(graph_, stored);
    const Readers& readers = readers_[Root(source)];
    const bool is_private = memory_.IsWrittenByOp(stored)
                                ? readers.count == 1
                                : !memory_.IsWritten(stored) || !readers.in_backward;
    return is_free_[tensor.buffer] && is_private && tensor.offset.Is(0) && tensor.LiesLike(wanted.strides) &&
           wanted.IsDense() && ProvablyEqual(Product(whole.shape), Product(wanted.shape));
  }

  void Store(NodeId id) {
    const ValueId source = graph_.node(id).inputs[0];
    const ValueId stored = graph_.node(id).outputs[0];
    const Strided tensor = Find(source);
    graph_.EraseNode(id);
    if (CanHandOver(tensor, source, stored)) {
      HandOver(tensor.buffer, stored);
    } else {
      editor_.Define(CopyOf(DTypeOf(tensor)), {View(tensor)}, {stored});
    }
  }

  // A chain of ATen views of a buffer that was handed over, as leads to each weight's gradient, becomes one.
  void SkipToView(NodeId id) {
    const Node node = graph_.node(id);
    if (node.outputs.size() != 1 || !node.outputs[0] || !node.input(0) ||
        ProducerOf(graph_, node.inputs[0]) != Prim::kView || !OnlyUserOf(graph_, node.inputs[0]) ||
        memory_.IsWritten(node.outputs[0]) || HasEffects(graph_.traits(id)) ||
        !IsKnownTensor(graph_.type(node.outputs[0])) ||
        FindAttribute<std::string>(node.attributes, kUnfusedAttribute) != nullptr)
      return;
    graph_.EraseNode(id);
    HandOver(RootOf(graph_, node.inputs[0]), node.outputs[0]);
  }

  void HandOver(ValueId buffer, ValueId stored) {
    is_free_[buffer] = false;
    editor_.Define(Prim::kView, {buffer}, {stored},
                   {{std::string(kOffset), SizeAttribute(0)}, {std::string(kOwns), int64_t{1}}});
  }

  Graph& graph_;
  Editor editor_;
  const SharedMemory memory_;
  const ValueSizes sizes_;
  const bool is_on_cpu_;
  SideTable<ValueId, ValueId> roots_;  // Of reindexed values.
  SideTable<ValueId, Readers> readers_;
  SideTable<ValueId, bool> is_free_;  // A buffer of ours that no store has taken.
  absl::flat_hash_map<ValueId, Strided> places_;
};

}  // namespace

StatusOr<bool> ChooseLayouts(Graph& graph, LoweringContext& context) {
  return LayoutChooser(graph, context).Run();
}

}  // namespace graphkiln::kernels
