// Lets the backward pass compute again, inside its kernels, what would cost more to save. A minimum cut
// weighs saved bytes against fused costs: arithmetic alone, and a pass over memory only for what a library
// must read. The planner may later repeat whole kernels and library calls, for a budget.
#include "core/ir/search.h"
#include "core/kernels/ir/editor.h"
#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/passes.h"
#include "core/passes/shared_memory.h"
#include "core/plan/costs.h"
#include "core/plan/recomputation/min_cut.h"

namespace graphkiln::kernels {
namespace {

using planning::FlowNetwork;

constexpr double kPriceOfSavedByte = 0.25;  // In nanoseconds.
constexpr double kCostOfOp = 1000;          // Of one that may end up in a kernel of its own.
constexpr int64_t kCutStepsForNode = 20'000;
// A formula is built anew for each stretch of the backward pass that needs it, up to this many ops.
constexpr int kMostOpsToRebuild = 24;

// Of a step of its own that reads and writes so many bytes.
double CostOfPass(double bytes) {
  return planning::kCostOfLaunch + 2 * bytes / planning::kBytesPerNanosecond;
}

struct Buffer {
  uint32_t index = 0;      // One more than its place among the forward pass's buffers.
  bool is_pinned = false;  // It is saved in any case.
  bool is_needed = false;
  bool is_needed_in_memory = false;

  bool is_recomputed = false;
  ValueId source;  // The one large tensor that it is computed from, unless it is too dear to rebuild.
  int ops = 0;
  bool is_built_once = false;
};

class Recomputer {
 public:
  Recomputer(Graph& graph, LoweringContext& context)
      : graph_(graph), context_(context), editor_(graph, context), memory_(graph, AllNodes(graph)) {}

  bool Run() {
    if (!Survey() || !Choose()) return false;
    return editor_.Sweep([&](NodeId id) {
      if (editor_.is_backward()) Reroute(id);
    });
  }

 private:
  bool IsPlainView(NodeId id) const {
    return PrimOf(graph_, id) == Prim::kView && IntOr(graph_.node(id).attributes, kOwns, 0) == 0;
  }

  ValueId Viewed(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    return IsPlainView(producer) ? graph_.node(producer).inputs[0] : value;
  }

  ValueId OwnerOf(ValueId value) const {
    return owners_[Viewed(value)] ? owners_[Viewed(value)] : Viewed(value);
  }

  // Says whether there is a backward pass.
  bool Survey() {
    bool is_backward = false;
    for (const NodeId id : graph_.region(kMainRegion).nodes) {
      if (IsPlainView(id)) continue;
      const Node& node = graph_.node(id);
      const bool is_fused = IsFusible(PrimOf(graph_, id));
      for (const ValueId input : node.inputs) {
        if (!input) continue;
        Buffer& buffer = buffers_[OwnerOf(input)];
        buffer.is_pinned |= is_backward && OwnerOf(input) != Viewed(input);
        buffer.is_needed |= is_backward;
        buffer.is_needed_in_memory |= is_backward && !is_fused;
      }
      is_backward |= StartsBackward(graph_, id);
      for (const ValueId output : node.outputs) {
        if (is_backward || !output || node.stage == Stage::kLoad) continue;
        if (planning::IsAlias(graph_.traits(id)) && node.input(0)) {
          const ValueId owner = OwnerOf(node.inputs[0]);
          owners_[output] = owner;
          continue;
        }
        forward_.push_back(output);
        buffers_[output].index = forward_.size();
      }
    }
    for (const ValueId result : graph_.region(kMainRegion).results)
      buffers_[OwnerOf(result)].is_pinned = true;
    return is_backward;
  }

  bool CanRepeat(ValueId value) const {
    const Node& node = graph_.node(graph_.value(value).producer);
    const Kind kind = KindOf(ProducerOf(graph_, value));
    return (kind == Kind::kElementwise || kind == Kind::kLeaf) && RecomputePolicyOf(node) != "never" &&
           !memory_.IsWritten(value) && !memory_.IsReturned(value) &&
           std::ranges::none_of(node.inputs, [&](ValueId input) { return memory_.IsWritten(input); });
  }

  double ElementsOf(ValueId value) const {
    return graph_.type(value).shape ? graph_.Estimate(Product(ShapeOf(graph_, value))) : 0;
  }

  // With its gaps, and without its repeats.
  double BytesOf(ValueId value) const {
    const Type& type = graph_.type(value);
    return type.shape ? Strided::Whole(graph_, value).Span() * BitWidth(type.dtype) / 8 : 0;
  }

  // As in the planner: a buffer on the source's side is needed, and is saved unless its op is there too.
  bool Choose() {
    const auto of_buffer = [&](ValueId value) { return 2 * buffers_[value].index; };
    const auto capped = [](double cost) {
      return static_cast<int64_t>(std::min<double>(std::ceil(cost), planning::kMaxCost));
    };
    FlowNetwork network(2 * forward_.size() + 2);
    for (const ValueId value : forward_) {
      const Buffer buffer = buffers_[value];
      if (buffer.is_pinned || KindOf(ProducerOf(graph_, value)) == Kind::kLeaf) continue;
      const double bytes = BytesOf(value);
      const uint32_t op = CanRepeat(value) ? of_buffer(value) + 1 : FlowNetwork::kSink;
      if (buffer.is_needed) network.AddEdge(FlowNetwork::kSource, of_buffer(value), FlowNetwork::kUnlimited);
      const double to_make = IsSnapshot(graph_, graph_.value(value).producer) ? CostOfPass(bytes) : 0;
      network.AddEdge(of_buffer(value), op, capped(bytes * kPriceOfSavedByte + to_make));
      if (op == FlowNetwork::kSink) continue;
      const double arithmetic =
          ElementsOf(value) * InfoOf(ProducerOf(graph_, value)).work / planning::kOperationsPerNanosecond;
      network.AddEdge(op, FlowNetwork::kSink,
                      capped(kCostOfOp + arithmetic + (buffer.is_needed_in_memory ? CostOfPass(bytes) : 0)));
      for (const ValueId input : graph_.node(graph_.value(value).producer).inputs) {
        const ValueId read = OwnerOf(input);
        if (buffers_[read].index > 0) network.AddEdge(op, of_buffer(read), FlowNetwork::kUnlimited);
      }
    }
    Effort effort(kCutStepsForNode * std::ssize(forward_), context_.stop);
    const std::optional<std::vector<bool>> side = network.Cut(effort);
    for (const ValueId value : forward_) {
      if (side && (*side)[of_buffer(value) + 1]) NoteRecomputed(value);
    }
    return side.has_value();
  }

  // Reading one large tensor is no dearer than reading a stored result.
  void NoteRecomputed(ValueId value) {
    Buffer buffer = buffers_[value];
    buffer.is_recomputed = true;
    buffer.ops = 1;
    for (const ValueId input : graph_.node(graph_.value(value).producer).inputs) {
      if (4 * Strided::Whole(graph_, input).Volume() < ElementsOf(value)) continue;
      const Buffer read = buffers_[Viewed(input)];
      const ValueId source = read.is_recomputed ? read.source : Viewed(input);
      buffer.ops = std::min(buffer.ops + read.ops, kMostOpsToRebuild + 1);
      buffer.is_built_once |=
          read.is_built_once || buffer.ops > kMostOpsToRebuild || (buffer.source && source != buffer.source);
      buffer.source = source;
    }
    buffers_[value] = buffer;
  }

  void Reroute(NodeId id) {
    if (IsPlainView(id)) return;
    const bool is_fused = IsFusible(PrimOf(graph_, id));
    ValueList inputs = graph_.node(id).inputs;
    for (ValueId& input : inputs) {
      if (!input || !buffers_[Viewed(input)].is_recomputed) continue;
      ValueId copy = is_fused ? ValueId() : stored_[Viewed(input)];
      if (!copy) copy = Rebuild(Viewed(input));
      if (!is_fused) stored_[Viewed(input)] = copy;
      input = InPlaceOf(input, copy);
    }
    if (inputs != graph_.node(id).inputs) graph_.SetInputs(id, std::move(inputs));
    if (is_fused) return;
    for (const ValueId value : std::exchange(passing_, {})) copies_[value] = {};
  }

  ValueId InPlaceOf(ValueId input, ValueId buffer) {
    if (Viewed(input) == input) return buffer;
    return graph_.node(editor_.Repeat(graph_.value(input).producer, {buffer})).outputs[0];
  }

  ValueId Rebuild(ValueId wanted) {
    const auto is_missing = [&](ValueId input) {
      return buffers_[Viewed(input)].is_recomputed && !copies_[Viewed(input)];
    };
    for (std::vector<ValueId> stack = {wanted}; !copies_[wanted];) {
      const ValueId value = stack.back();
      ValueList inputs = graph_.node(graph_.value(value).producer).inputs;
      if (const auto* missing = std::ranges::find_if(inputs, is_missing); missing != inputs.end()) {
        stack.push_back(Viewed(*missing));
        continue;
      }
      for (ValueId& input : inputs)
        input =
            InPlaceOf(input, buffers_[Viewed(input)].is_recomputed ? copies_[Viewed(input)] : Viewed(input));
      const NodeId copy = editor_.Repeat(graph_.value(value).producer, std::move(inputs));
      graph_.RemoveAttribute(copy, kRecomputeAttribute);
      copies_[value] = graph_.node(copy).outputs[0];
      if (!buffers_[value].is_built_once) passing_.push_back(value);
      stack.pop_back();
    }
    return copies_[wanted];
  }

  Graph& graph_;
  LoweringContext& context_;
  Editor editor_;
  const SharedMemory memory_;
  std::vector<ValueId> forward_;
  SideTable<ValueId, Buffer> buffers_;
  SideTable<ValueId, ValueId> owners_;  // Of aliases that are not ours to rebuild.
  SideTable<ValueId, ValueId> copies_;
  SideTable<ValueId, ValueId> stored_;  // Copies that a library has read.
  std::vector<ValueId> passing_;        // Those whose copies end with this stretch of primitives.
};

}  // namespace

StatusOr<bool> RecomputeInKernels(Graph& graph, LoweringContext& context) {
  return Recomputer(graph, context).Run();
}

}  // namespace graphkiln::kernels
