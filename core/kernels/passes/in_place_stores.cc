// Lets a kernel store straight into an updated input, in place of the final copy of its result. That takes
// the schedule, so this runs on kernels that have their code.
#include "core/ir/search.h"
#include "core/kernels/ir/editor.h"
#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/passes.h"
#include "core/kernels/passes/updates.h"
#include "core/passes/shared_memory.h"

namespace graphkiln::kernels {
namespace {

class StoreRedirector {
 public:
  StoreRedirector(Graph& graph, LoweringContext& context)
      : graph_(graph),
        context_(context),
        editor_(graph, context),
        memory_(graph, AllNodes(graph)),
        updates_(graph, context.updated_inputs) {
    size_t place = 0;
    for (const NodeId id : graph.region(kMainRegion).nodes) {
      places_[id] = ++place;
      if (HasEffects(graph.traits(id)) && !updates_.IsUpdate(id)) last_other_effect_ = place;
    }
  }

  bool Run() {
    for (const NodeId copy : updates_.final_copies()) {
      const ValueId result = RootOf(graph_, graph_.node(copy).inputs[1]);
      if (!copies_[result] && CanRedirect(result, copy)) copies_[result] = copy;
    }
    return editor_.Sweep([&](NodeId id) {
      const auto is_redirected = [&](ValueId output) { return output && copies_[output]; };
      if (std::ranges::any_of(graph_.node(id).outputs, is_redirected)) Redirect(id);
    });
  }

 private:
  // Whether the test holds for each node but `skipped` that reads the value or a view of it, and the caller
  // gets none of those.
  bool AllReaders(ValueId value, NodeId skipped, const std::function<bool(NodeId, ValueId)>& test) const {
    for (std::vector<ValueId> pending = {value}; !pending.empty();) {
      const ValueId next = pending.back();
      pending.pop_back();
      if (graph_.value(next).is_result()) return false;
      for (const NodeId user : UsersOf(graph_, next)) {
        if (user == skipped) continue;
        if (!test(user, next)) return false;
        const Node& node = graph_.node(user);
        if (Has(graph_.traits(user), kView) && node.inputs[0] == next)
          std::ranges::copy_if(node.outputs, std::back_inserter(pending), [](ValueId v) { return !!v; });
      }
    }
    return true;
  }

  // The kernel's result lies as the input does, and the copy takes all of it.
  bool LiesAsInput(ValueId result, ValueId source, ValueId input) const {
    if (!CanStoreInto(graph_, source, input)) return false;
    const Strided whole = Strided::Whole(graph_, result);
    const Strided copied = Strided::Whole(graph_, source);
    if (!copied.LiesLike(Strided::Whole(graph_, input).strides)) return false;
    if (source == result) return true;
    const Node& view = graph_.node(graph_.value(source).producer);
    return view.inputs[0] == result && SizeOf(view.attributes, kOffset).Is(0) && whole.IsDense() &&
           copied.IsDense() && ProvablyEqual(Product(whole.shape), Product(copied.shape));
  }

  // The kernel touches each of the input's elements at one point of its loops, and loads before it stores.
  bool LoadsBeforeStoring(const Node& kernel, ValueId result, ValueId input) const {
    const CompiledKernel& compiled = context_.kernels[IntOr(kernel.attributes, kKernelAttribute, 0)];
    const Dims numbers = SizesOf(kernel.attributes, kNumbers);
    const auto dim_of = [&](Size size) { return size.is_parameter ? numbers[size.value] : Dim(size.value); };
    const auto are_equal = [&](Size a, Size b) { return ProvablyEqual(dim_of(a), dim_of(b)); };
    Dim points = 1;
    for (const NestLoop& loop : compiled.nest.loops) points = points * dim_of(loop.size);
    const size_t stored = kernel.inputs.size() + graph_.value(result).position;
    return std::ranges::all_of(compiled.nest.instructions, [&](const Instruction& instruction) {
      // A bad index is reported only at the end, and must leave the input as it was.
      if (instruction.prim == Prim::kGather) return false;
      const auto* address = instruction.Get<Address>();
      if (address == nullptr || kernel.input(address->buffer) != input) return true;
      return instruction.operands.empty() && dim_of(address->index.offset).Is(0) &&
             std::ranges::equal(address->index.strides, compiled.nest.IndexInto(stored).strides, are_equal) &&
             compiled.code.passes[address->buffer] <= compiled.code.passes[stored] &&
             ProvablyEqual(points, Product(ShapeOf(graph_, input)));
    });
  }

  bool CanRedirect(ValueId result, NodeId copy) const {
    const NodeId kernel = graph_.value(result).producer;
    const ValueId input = graph_.node(copy).inputs[0];
    const auto is_done_by_then = [&](NodeId reader, ValueId read) {
      return reader == kernel ? read == input : places_[reader] < places_[kernel];
    };
    // Another op might keep hold of what it takes for a tensor of its own.
    const auto only_reads = [&](NodeId reader, ValueId) {
      return graph_.op(reader).domain == kDomain || graph_.op(reader).domain == kAtenDomain;
    };
    return PrimOf(graph_, kernel) == Prim::kKernel && places_[kernel] > last_other_effect_ &&
           LiesAsInput(result, graph_.node(copy).inputs[1], input) && !memory_.IsWritten(result) &&
           !memory_.IsReturned(result) && AllReaders(result, copy, only_reads) &&
           AllReaders(input, copy, is_done_by_then) && LoadsBeforeStoring(graph_.node(kernel), result, input);
  }

  // The planner knows no trait for some of the inputs, so it takes all as written.
  void Redirect(NodeId id) {
    Node kernel = graph_.node(id);
    ValueList kept;
    Axes pairs;
    std::vector<std::pair<ValueId, ValueId>> views;  // Each, and the input that it shows.
    graph_.EraseNode(id);
    for (int64_t position = 0; position < std::ssize(kernel.outputs); ++position) {
      const ValueId result = kernel.outputs[position];
      if (!copies_[result]) {
        kept.push_back(result);
        continue;
      }
      const Node copy = graph_.node(copies_[result]);
      graph_.EraseNode(copies_[result]);
      kernel.inputs.push_back(copy.inputs[0]);
      pairs.insert(pairs.end(), {position, copy.origin});
      views.insert(views.end(), {{result, copy.inputs[0]}, {copy.outputs[0], copy.inputs[0]}});
    }
    kernel.outputs = std::move(kept);
    kernel.attributes.push_back({std::string(kUpdates), std::move(pairs)});
    kernel.stated_traits = kWritesInput;
    editor_.Add(kMainRegion, std::move(kernel));
    for (const auto& [view, input] : views) {
      editor_.Define(Prim::kView, {input}, {view},
                     {{std::string(kOffset), SizeAttribute(0)},
                      {std::string(kOwns), int64_t{1}},
                      {std::string(kIsUpdated), int64_t{1}}});
    }
  }

  Graph& graph_;
  const LoweringContext& context_;
  Editor editor_;
  const SharedMemory memory_;
  const InputUpdates updates_;
  SideTable<NodeId, size_t> places_;
  size_t last_other_effect_ = 0;
  SideTable<ValueId, NodeId> copies_;  // By a kernel's result: the final copy that goes.
};

}  // namespace

StatusOr<bool> StoreInPlace(Graph& graph, LoweringContext& context) {
  return !context.updated_inputs.empty() && StoreRedirector(graph, context).Run();
}

}  // namespace graphkiln::kernels
