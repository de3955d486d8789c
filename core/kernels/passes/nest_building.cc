#include "core/kernels/passes/nest_building.h"

#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/outlining.h"

namespace graphkiln::kernels {
namespace {

class NestBuilder {
 public:
  explicit NestBuilder(const Graph& graph) : graph_(graph) {}

  NestCall Build(const Node& kernel) && {
    const Region& body = graph_.region(RegionsOf(kernel)[0]);
    AddLoops(ShapeOf(graph_, body.results[0]), kernel.attributes);
    const Dims offsets = SizesOf(kernel.attributes, kOffsets);
    for (size_t input = 0; input < body.params.size(); ++input) {
      const ValueId param = body.params[input];
      Address address = AddBuffer(param, AddParameter(offsets[input]), false);
      if (IsTable(param)) {
        tables_[param] = std::move(address);
      } else {
        Add(param, {.prim = Prim::kLoad, .immediate = std::move(address)});
      }
    }
    for (const NodeId id : body.nodes) AddOp(id);
    nest_.parameter_count = arguments_.size();
    return {std::move(nest_), std::move(arguments_)};
  }

 private:
  Size AddParameter(const Dim& argument) {
    arguments_.push_back(argument);
    return Size::Parameter(arguments_.size() - 1);
  }

  void AddLoops(const Dims& sizes, const Attributes& attributes) {
    for (const Dim& size : sizes) nest_.loops.push_back({AddParameter(size), LoopRole::kOuter});
    const std::span<NestLoop> loops(nest_.loops);
    for (NestLoop& loop : loops.first(IntOr(attributes, kBatchLoops, 0))) loop.role = LoopRole::kBatch;
    for (NestLoop& loop : loops.last(IntOr(attributes, kInnerLoops, 1))) loop.role = LoopRole::kInner;
  }

  // The strides 0 and 1 stay constants, since they decide how a target can load and store.
  Size AddStride(const Dim& stride) {
    return stride.Is(0) || stride.Is(1) ? Size::Constant(*stride.constant()) : AddParameter(stride);
  }

  AffineIndex IndexOf(ValueId value, Size offset) {
    AffineIndex index{.offset = offset};
    for (const Dim& stride : Strided::Whole(graph_, value).strides)
      index.strides.push_back(AddStride(stride));
    return index;
  }

  bool IsTable(ValueId param) const {
    const NodeId user = OnlyUserOf(graph_, param);
    return KindOf(PrimOf(graph_, user)) == Kind::kIndexing && graph_.node(user).inputs[0] == param;
  }

  Address AddressOfGather(const Node& gather) {
    Address address = tables_.at(gather.inputs[0]);
    const Dims sizes = SizesOf(gather.attributes, kIndexedSizes);
    const Dims strides = SizesOf(gather.attributes, kIndexedStrides);
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      address.indexed.push_back({AddParameter(sizes[axis]), AddStride(strides[axis])});
    return address;
  }

  Address AddBuffer(ValueId value, Size offset, bool is_written) {
    const DType dtype = graph_.type(value).dtype;
    Require(is_written ? IsStorable(dtype) : IsLoadable(dtype), "an element type that kernels lack");
    nest_.buffers.push_back({dtype, is_written});
    return {nest_.buffers.size() - 1, IndexOf(value, offset)};
  }

  void Add(ValueId value, Instruction instruction) {
    instruction.dtype = graph_.type(value).dtype;
    positions_[value] = nest_.instructions.size();
    nest_.instructions.push_back(std::move(instruction));
  }

  void AddOp(NodeId id) {
    const Node& node = graph_.node(id);
    const ValueId output = node.outputs[0];
    Instruction instruction{.prim = PrimOf(graph_, id)};
    for (const ValueId input : node.inputs) {
      if (!tables_.contains(input)) instruction.operands.push_back(positions_.at(input));
    }
    if (KindOf(instruction.prim) == Kind::kIndexing) {
      instruction.immediate = AddressOfGather(node);
    } else if (instruction.prim == Prim::kScalar && IsInteger(graph_.type(output).dtype)) {
      instruction.immediate = IntOr(node.attributes, "value", 0);
    } else if (instruction.prim == Prim::kScalar) {
      instruction.immediate = AttributeOr(node.attributes, "value", 0.0);
    } else if (instruction.prim == Prim::kSize) {
      instruction.immediate = AddParameter(SizeOf(node.attributes, "size"));
    } else if (instruction.prim == Prim::kPosition) {
      instruction.immediate = IndexOf(output, AddParameter(SizeOf(node.attributes, kOffset)));
    } else if (instruction.prim == Prim::kStore) {
      instruction.immediate = AddBuffer(output, Size::Constant(0), true);
    } else if (KindOf(instruction.prim) == Kind::kReduction) {
      instruction.immediate = ReductionDomain{nest_.loops[IntsOf(node, kAxes).back()].role};
    }
    Add(output, std::move(instruction));
  }

  const Graph& graph_;
  LoopNest nest_;
  Dims arguments_;
  absl::flat_hash_map<ValueId, size_t> positions_;  // Of the instructions that give the body's values.
  absl::flat_hash_map<ValueId, Address> tables_;
};

}  // namespace

NestCall BuildLoopNest(const Graph& graph, const Node& kernel) { return NestBuilder(graph).Build(kernel); }

}  // namespace graphkiln::kernels
