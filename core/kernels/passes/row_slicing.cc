// Runs each stretch on one slice of the rows after another, so that none of its wide values is ever whole.
// Inputs are sliced as views. Results are concatenated, or added up if they are sums over the rows.
#include <deque>

#include "core/kernels/ir/expr.h"
#include "core/kernels/passes/passes.h"
#include "core/kernels/passes/stretch_finder.h"
#include "core/plan/costs.h"

namespace graphkiln::kernels {
namespace {

// Afterwards nothing reads a half's results before its last member.
void PostponeFollowers(Graph& graph, std::span<const Stretch> stretches) {
  std::vector<NodeId> order = graph.region(kMainRegion).nodes;
  SideTable<NodeId, size_t> places;
  for (size_t place = 0; place < order.size(); ++place) places[order[place]] = 2 * place;
  for (const Stretch& stretch : stretches) {
    for (const Stretch::Half& half : stretch.halves) {
      for (const NodeId follower : half.followers) places[follower] = places[half.members.back()] + 1;
    }
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return places[id]; });
  graph.Reorder(kMainRegion, std::move(order));
}

class StretchSlicer {
 public:
  StretchSlicer(ExprBuilder& builder, const Stretch& stretch, int64_t first_label)
      : graph_(builder.graph()), builder_(builder), stretch_(stretch), first_label_(first_label) {}

  void Unroll(std::span<const NodeId> members) {
    start_ = 0;
    for (slice_ = 0; slice_ < stretch_.slices.size(); ++slice_) {
      for (const NodeId id : members) {
        builder_.editor().InheritFrom(id);
        Keep(id, RepeatOnSlice(id));
      }
      start_ = start_ + count();
    }
    for (const NodeId id : members) {
      builder_.editor().InheritFrom(id);
      Join(id);
    }
  }

 private:
  const Dim& count() const { return stretch_.slices[slice_]; }

  Expr PartOf(ValueId value, RowAxes rows) {
    if (const auto found = parts_.find(value); found != parts_.end())
      return {builder_, found->second[slice_]};
    const Expr whole(builder_, value);
    if (!rows.exist()) return whole;
    return Slice(Reshape(whole, rows.Resized(whole.shape(), stretch_.row_count)), rows.first, start_,
                 count());
  }

  Expr RepeatOnSlice(NodeId id) {
    const Node& node = graph_.node(id);
    const Prim prim = PrimOf(graph_, id);
    const RowsOfNode& rows = stretch_.rows.at(id);
    Dims shape = ShapeOf(graph_, node.outputs[0]);
    if (rows.back().exist()) {
      shape = rows.back().Resized(shape, count());
    } else if (prim == Prim::kSum) {
      shape = rows[0].Resized(shape, 1);
    }
    const Expr first = PartOf(node.inputs[0], rows[0]);
    if (prim == Prim::kReshape) return Reshape(first, shape);
    if (prim == Prim::kBroadcast && !rows[0].exist()) {
      Dims padded = first.shape();
      padded.insert(padded.begin(), ShapeOf(graph_, node.outputs[0]).size() - padded.size(), 1);
      return Broadcast(Reshape(first, rows.back().Resized(padded, 1)), shape);
    }

    ValueList inputs = {first.value};
    for (size_t i = 1; i < node.inputs.size(); ++i) inputs.push_back(PartOf(node.inputs[i], rows[i]).value);
    const NodeId copy = builder_.editor().Repeat(id, std::move(inputs));
    const ValueId output = graph_.node(copy).outputs[0];
    graph_.SetType(output, {graph_.type(output).dtype, std::move(shape)});
    if (prim == Prim::kPermute || KindOf(prim) == Kind::kReduction)
      graph_.SetAttribute(copy, kAxes, rows[0].Renumbered(IntsOf(node, kAxes)));
    if (prim == Prim::kSlice || prim == Prim::kConcat)
      graph_.SetAttribute(copy, "axis", rows[0].Renumbered({IntOr(node.attributes, "axis", 0)})[0]);
    if (prim == Prim::kProduct)
      graph_.SetAttribute(copy, kOperationsAttribute,
                          planning::OperationsOf(node) / std::ssize(stretch_.slices));
    return Labelled({builder_, output});
  }

  Expr Labelled(const Expr& x) {
    if (const NodeId id = graph_.value(x.value).producer; IsFusible(PrimOf(graph_, id)))
      graph_.SetAttribute(id, kSliceAttribute, first_label_ + static_cast<int64_t>(slice_));
    return x;
  }

  void Keep(NodeId id, const Expr& part) {
    const ValueId output = graph_.node(id).outputs[0];
    if (stretch_.rows.at(id).back().exist()) return parts_[output].push_back(part.value);
    sums_[output] = slice_ == 0 ? part.value : Labelled(Expr(builder_, sums_[output]) + part).value;
  }

  // The backward members go on reading the parts.
  void Join(NodeId id) {
    const ValueId output = graph_.node(id).outputs[0];
    const Type& type = graph_.type(output);
    const RowAxes rows = stretch_.rows.at(id).back();
    if (!rows.exist())
      return graph_.RedirectUses(output,
                                 Reshape(Cast({builder_, sums_[output]}, type.dtype), *type.shape).value);
    if (std::ranges::all_of(UsersOf(graph_, output),
                            [&](NodeId user) { return stretch_.rows.contains(user); }))
      return;
    ValueList parts = parts_[output];
    const Expr joined = builder_.Make(Prim::kConcat, parts, type.dtype,
                                      rows.Resized(*type.shape, stretch_.row_count), {{"axis", rows.first}});
    const ValueId whole = Reshape(joined, *type.shape).value;
    graph_.RedirectUses(output, whole);
    parts_[whole] = std::move(parts);
  }

  Graph& graph_;
  ExprBuilder& builder_;
  const Stretch& stretch_;
  int64_t first_label_;
  size_t slice_ = 0;
  Dim start_;  // Its first row.
  absl::flat_hash_map<ValueId, ValueList> parts_;
  absl::flat_hash_map<ValueId, ValueId> sums_;  // Over the slices so far.
};

}  // namespace

StatusOr<bool> SliceRows(Graph& graph, LoweringContext& context) {
  const std::vector<Stretch> stretches = FindStretches(graph, context.stop);
  context.could_slice_rows = !context.slices_rows && !stretches.empty();
  if (!context.slices_rows) return false;
  PostponeFollowers(graph, stretches);

  Editor editor(graph, context);
  ExprBuilder builder(editor);
  std::deque<StretchSlicer> slicers;
  absl::flat_hash_map<NodeId, std::pair<StretchSlicer*, std::span<const NodeId>>> by_last_member;
  for (int64_t label = 1; const Stretch& stretch : stretches) {
    slicers.emplace_back(builder, stretch, std::exchange(label, label + std::ssize(stretch.slices)));
    for (const Stretch::Half& half : stretch.halves) {
      if (!half.members.empty()) by_last_member[half.members.back()] = {&slicers.back(), half.members};
    }
  }
  return editor.Sweep([&](NodeId id) {
    const auto found = by_last_member.find(id);
    if (found == by_last_member.end()) return;
    builder.ForgetAll();
    found->second.first->Unroll(found->second.second);
  });
}

}  // namespace graphkiln::kernels
