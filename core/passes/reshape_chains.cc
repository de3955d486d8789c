// Turns a run of reshaping ops into one, and a computed target shape into a literal one.
#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/op_call.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {
namespace {

constexpr int64_t kCopied = 0;
constexpr int64_t kTheRest = -1;

// A constant Reshape target that takes `from` to `to` for every value of the symbols.
std::optional<std::vector<int64_t>> LiteralTarget(const Type& from, const Type& to) {
  if (!to.shape) return std::nullopt;
  std::vector<int64_t> target;
  for (const Dim& dim : *to.shape) {
    const bool same_as_input =
        from.rank() > target.size() && ProvablyEqual((*from.shape)[target.size()], dim);
    const int64_t fallback = same_as_input ? kCopied : kTheRest;
    target.push_back(dim.constant() > 0 ? *dim.constant() : fallback);
  }
  // Beside a copied dimension, which may be 0, "the rest" would mean nothing.
  const auto rests = std::ranges::count(target, kTheRest);
  if (rests > 1 || (rests == 1 && std::ranges::count(target, kCopied) > 0)) return std::nullopt;
  return target;
}

bool CopiesNoDimension(const OpCall& reshape) {
  const std::optional<Dims> target = reshape.Elements(1);
  return reshape.Int("allowzero", 0) != 0 || (target && std::ranges::all_of(*target, [](const Dim& dim) {
                                                return dim.IsAtLeast(1) || dim.Is(kTheRest);
                                              }));
}

class ReshapeShortener {
 public:
  ReshapeShortener(Graph& graph, const PassContext& context) : graph_(graph), rewriter_(graph, context) {}

  bool Run() {
    rewriter_.Sweep([&](NodeId node) {
      if (!Reshapes(node) || SkipInner(node)) return;
      const Node& reshape = graph_.node(node);
      if (graph_.op(node).IsOnnx("Reshape") && graph_.constant(reshape.inputs[1]) == nullptr)
        Retarget(node, reshape.inputs[0]);
    });
    return rewriter_.changed();
  }

 private:
  bool Reshapes(NodeId id) const {
    const Node& node = graph_.node(id);
    return Has(graph_.traits(id), kReshapes) && !HasEffects(graph_.traits(id)) && node.input(0) &&
           node.outputs.size() == 1 && node.outputs[0] && RegionsOf(node).empty();
  }

  bool SkipInner(NodeId outer) {
    const Node& node = graph_.node(outer);
    const NodeId inner = rewriter_.Producer(node.inputs[0]);
    if (!inner || !Reshapes(inner)) return false;
    const ValueId source = graph_.node(inner).inputs[0];
    const std::optional<Dims>& from = graph_.type(source).shape;
    const std::optional<Dims>& to = graph_.type(node.outputs[0]).shape;
    if (from && to && ProvablyEqual(*from, *to) && rewriter_.Replace(outer, source)) return true;

    // Past a copy, the view would come to share the source's memory.
    if (Has(graph_.traits(outer), kSetsShape) && Has(graph_.traits(inner), kView) &&
        !graph_.type(source).strides) {
      ValueList inputs = node.inputs;
      inputs[0] = source;
      rewriter_.SetInputs(outer, std::move(inputs));
      return true;
    }
    if (!graph_.op(outer).IsOnnx("Reshape")) return BecomeReshape(outer, source);
    if (Retarget(outer, source)) return true;
    if (!CopiesNoDimension(OpCall(graph_, outer))) return false;
    rewriter_.SetInputs(outer, {source, node.inputs[1]});
    return true;
  }

  bool Retarget(NodeId reshape, ValueId source) {
    const Node& node = graph_.node(reshape);
    const auto target = LiteralTarget(graph_.type(source), graph_.type(node.outputs[0]));
    if (!target) return false;
    if (IntOr(node.attributes, "allowzero", 0) != 0) graph_.SetAttribute(reshape, "allowzero", int64_t{0});
    rewriter_.SetInputs(reshape,
                        {source, Builder(graph_, node.region).Constant(Int64Vector(*target), "shape")});
    return true;
  }

  // For Squeeze, Unsqueeze and Flatten. It pays only if the inner node goes away.
  bool BecomeReshape(NodeId outer, ValueId source) {
    const Node& node = graph_.node(outer);
    const Value& between = graph_.value(node.inputs[0]);
    if (graph_.op(outer).def == nullptr || graph_.op(outer).IsOnnx("Identity") || between.use_count > 1 ||
        between.is_result())
      return false;
    const auto target = LiteralTarget(graph_.type(source), graph_.type(node.outputs[0]));
    if (!target) return false;
    graph_.SetOp(outer, graph_.InternOp(kOnnxDomain, "Reshape"));
    return Retarget(outer, source);
  }

  Graph& graph_;
  Rewriter rewriter_;
};

}  // namespace

StatusOr<bool> ShortenReshapeChains(Graph& graph, PassContext& context) {
  return ReshapeShortener(graph, context).Run();
}

}  // namespace graphkiln
