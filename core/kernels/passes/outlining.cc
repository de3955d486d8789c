#include "core/kernels/passes/outlining.h"

#include <bit>

#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"

namespace graphkiln::kernels {
namespace {

class BodyBuilder {
 public:
  BodyBuilder(Editor& editor, const Cluster& cluster)
      : editor_(editor), graph_(editor.graph()), cluster_(cluster) {
    for (const Loop& loop : cluster.loops()) loops_.push_back(loop.size);
  }

  void Add(const Member& member, bool is_kept) {
    editor_.InheritFrom(member.node);
    ValueList operands;
    for (const Access& read : member.reads()) operands.push_back(Read(read));
    const ValueId buffer = member.write().buffer;
    Type type{graph_.type(buffer).dtype, loops_};
    Attributes attributes;
    if (member.reduces != Role::kPlain) {
      Axes axes = AxesBetween(0, std::ssize(loops_));
      std::erase_if(axes, [&](int64_t loop) { return cluster_.loops()[loop].role != member.reduces; });
      for (const int64_t loop : axes) (*type.shape)[loop] = 1;
      attributes.push_back({std::string(kAxes), std::move(axes)});
    }
    if (const AccessPattern& table = cluster_.pattern(member.accesses[0]); !table.indexed_sizes.empty()) {
      attributes.push_back({std::string(kIndexedSizes), SizesAttribute(table.indexed_sizes)});
      attributes.push_back({std::string(kIndexedStrides), SizesAttribute(table.indexed_strides)});
    }
    computed_[buffer] =
        Compute(PrimOf(graph_, member.node), std::move(operands), type, std::move(attributes));
    if (!is_kept) return;
    graph_.AddResult(body_, Emit(Prim::kStore, {computed_[buffer]}, TypeOf(member.write())));
    outputs_.push_back(buffer);
  }

  void Finish(Cluster::Nesting nesting) {
    editor_.InheritFrom(cluster_.members().back().node);
    for (const Member& member : cluster_.members()) graph_.EraseNode(member.node);
    editor_.Define(Prim::kKernel, inputs_, outputs_,
                   {{std::string(kOffsets), SizesAttribute(offsets_)},
                    {std::string(kBatchLoops), nesting.batch_loops},
                    {std::string(kInnerLoops), nesting.inner_loops},
                    {std::string(kBody), std::vector{body_}}});
  }

 private:
  Type TypeOf(const Access& access) const {
    return StridedType(graph_.type(access.buffer).dtype, loops_, cluster_.pattern(access).strides);
  }

  ValueId Emit(Prim prim, ValueList operands, const Type& type, Attributes attributes = {}) {
    return editor_.Emit(prim, std::move(operands), type, std::move(attributes), body_);
  }

  // Members that differed only in how they saw their inputs, or in where they stored, are one op here.
  ValueId Compute(Prim prim, ValueList operands, const Type& type, Attributes attributes) {
    if (prim == Prim::kCopy && graph_.type(operands[0]).dtype == type.dtype) return operands[0];
    ValueId& twin = ops_[{prim, operands, graph_.InternType(type)}];
    if (!twin) twin = Emit(prim, std::move(operands), type, std::move(attributes));
    return twin;
  }

  ValueId Scalar(double number) {
    ValueId& value = scalars_[std::bit_cast<uint64_t>(number)];
    if (!value) value = Emit(Prim::kScalar, {}, {DType::kF32, Dims()}, {{"value", number}});
    return value;
  }

  ValueId Read(const Access& access) {
    if (const auto found = computed_.find(access.buffer); found != computed_.end()) return found->second;
    const AccessPattern& pattern = cluster_.pattern(access);
    if (const auto found = std::ranges::find(read_, access, &std::pair<Access, ValueId>::first);
        found != read_.end() && pattern.indexed_sizes.empty())
      return found->second;
    const Prim prim = ProducerOf(graph_, access.buffer);
    ValueId value;
    if (KindOf(prim) == Kind::kLeaf) {
      Attributes attributes = graph_.node(graph_.value(access.buffer).producer).attributes;
      if (prim == Prim::kPosition)
        attributes = {{std::string(kOffset), SizeAttribute(SizeOf(attributes, "start") + pattern.offset)}};
      if (prim == Prim::kScalar && !IsInteger(graph_.type(access.buffer).dtype))
        return Scalar(AttributeOr(attributes, "value", 0.0));
      value = Emit(prim, {}, prim == Prim::kPosition ? TypeOf(access) : graph_.type(access.buffer),
                   std::move(attributes));
    } else {
      value = editor_.NewValue(TypeOf(access), "load", body_);
      graph_.AddParam(body_, value);
      inputs_.push_back(access.buffer);
      offsets_.push_back(pattern.offset);
    }
    return read_.emplace_back(access, value).second;
  }

  Editor& editor_;
  Graph& graph_;
  const Cluster& cluster_;
  const RegionId body_ = graph_.AddRegion();
  Dims loops_;
  ValueList inputs_;
  ValueList outputs_;
  Dims offsets_;
  std::vector<std::pair<Access, ValueId>> read_;
  absl::flat_hash_map<ValueId, ValueId> computed_;
  absl::flat_hash_map<uint64_t, ValueId> scalars_;
  absl::flat_hash_map<std::tuple<Prim, ValueList, TypeId>, ValueId> ops_;
};

}  // namespace

void ReplaceByKernel(Editor& editor, Cluster cluster, const FusionLimits& limits,
                     const std::function<bool(ValueId)>& is_kept) {
  absl::flat_hash_set<ValueId> computed;
  for (const Member& member : cluster.members()) computed.insert(member.write().buffer);
  const Cluster::Nesting nesting = cluster.Arrange(limits, [&](const Member& member, const Access& access) {
    return &access == &member.write() ? is_kept(access.buffer) : !computed.contains(access.buffer);
  });
  BodyBuilder builder(editor, cluster);
  for (const Member& member : cluster.members()) builder.Add(member, is_kept(member.write().buffer));
  builder.Finish(nesting);
}

}  // namespace graphkiln::kernels
