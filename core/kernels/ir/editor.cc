#include "core/kernels/ir/editor.h"

#include "core/ir/search.h"
#include "core/kernels/ir/queries.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

Traits TraitsOf(Prim prim) {
  if (prim == Prim::kView || prim == Prim::kBorrow || KindOf(prim) == Kind::kReindexing)
    return kPure | kView | kOnlyFirstInput;
  if (prim == Prim::kProduct || IsHeadLoss(prim) || KindOf(prim) == Kind::kTiled) return kPure | kCostly;
  if (prim == Prim::kSeed) return kRandom;
  return KindOf(prim) == Kind::kReduction ? kPure | kReduction : kPure;
}

}  // namespace

bool Editor::Sweep(const std::function<void(NodeId)>& visit) {
  for (const NodeId id : std::vector(graph_.region(kMainRegion).nodes)) {
    if (!graph_.node(id).erased && !context_.stop.stop_requested()) {
      InheritFrom(id);
      visit(id);
    }
    changed_ |= graph_.node(id).erased;
    order_.push_back(id);
    if (!StartsBackward(graph_, id)) continue;
    is_backward_ = true;
    first_of_half_ = graph_.value_capacity();
  }
  if (!changed_) return false;
  RemoveDeadCode(graph_, context_).IgnoreError();  // It has none.
  std::erase_if(order_, [&](NodeId id) { return graph_.node(id).erased; });
  graph_.Reorder(kMainRegion, std::move(order_));
  return true;
}

void Editor::InheritFrom(NodeId node) {
  const Node& model = graph_.node(node);
  std::tie(labels_.scope, labels_.source, labels_.origin) = std::tie(model.scope, model.source, model.origin);
  recompute_policy_ = RecomputePolicyOf(model);
}

Name Editor::NameInBody(std::string_view stem, RegionId body) {
  BodyNames& known = body_names_[absl::string_view(stem.data(), stem.size())];
  if (std::exchange(known.latest_body, body) != body) known.used = 0;
  if (known.used == known.names.size()) known.names.push_back(graph_.names().Fresh(stem));
  return known.names[known.used++];
}

ValueId Editor::NewValue(const Type& type, std::string_view stem, RegionId region) {
  const ValueId value =
      graph_.AddValue(region == kMainRegion ? graph_.names().Fresh(stem) : NameInBody(stem, region));
  graph_.SetType(value, type);
  return value;
}

ValueId Editor::Emit(Prim prim, ValueList inputs, const Type& type, Attributes attributes, RegionId region) {
  const ValueId output = NewValue(type, InfoOf(prim).name, region);
  Define(prim, std::move(inputs), {output}, std::move(attributes), region);
  return output;
}

NodeId Editor::Define(Prim prim, ValueList inputs, ValueList outputs, Attributes attributes,
                      RegionId region) {
  if (!recompute_policy_.empty() && region == kMainRegion)
    attributes.push_back({std::string(kRecomputeAttribute), recompute_policy_});
  Node node = labels_;
  node.op = graph_.InternOp(kDomain, InfoOf(prim).name);
  node.inputs = std::move(inputs);
  node.outputs = std::move(outputs);
  node.attributes = std::move(attributes);
  node.stated_traits = TraitsOf(prim);
  return Add(region, std::move(node));
}

NodeId Editor::Repeat(NodeId id, ValueList inputs) {
  Node node = graph_.node(id);
  node.inputs = std::move(inputs);
  for (ValueId& output : node.outputs) {
    if (output) output = NewValue(graph_.type(output), graph_.op(id).name);
  }
  return Add(kMainRegion, std::move(node));
}

NodeId Editor::Add(RegionId region, Node node) {
  const NodeId id = graph_.AddNode(region, std::move(node));
  if (region == kMainRegion) order_.push_back(id);
  changed_ = true;
  return id;
}

}  // namespace graphkiln::kernels
