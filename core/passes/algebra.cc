// Applies the laws that an op's traits state: x*1, x-0, -(-x), relu(relu(x)) and their like.
#include "core/ops/inference.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"
#include "core/passes/zero_signs.h"

namespace graphkiln {
namespace {

class Simplifier {
 public:
  Simplifier(Graph& graph, const PassContext& context) : graph_(graph), rewriter_(graph, context) {}

  bool Run() {
    rewriter_.Sweep([&](NodeId id) {
      if (const ValueId same = FindEqual(id)) rewriter_.Replace(id, same);
    });
    return rewriter_.changed();
  }

 private:
  // Pure, with that many inputs and one output, and none of them left out.
  bool IsPlain(NodeId id, size_t inputs) const {
    const Node& node = graph_.node(id);
    return !HasEffects(graph_.traits(id)) && node.inputs.size() == inputs && node.inputs.front() &&
           node.inputs.back() && node.outputs.size() == 1 && node.outputs[0];
  }

  ValueId FindEqual(NodeId id) {
    const Node& node = graph_.node(id);
    const Traits traits = graph_.traits(id);
    if (IsPlain(id, 2)) {
      if (IsNeutral(id, 1)) return node.inputs[0];
      return Has(traits, kCommutative) && IsNeutral(id, 0) ? node.inputs[1] : ValueId();
    }
    if ((!Has(traits, kSelfInverse) && !Has(traits, kIdempotent)) || !IsPlain(id, 1)) return {};
    const NodeId inner = rewriter_.Producer(node.inputs[0]);
    if (!inner || graph_.node(inner).op != node.op || graph_.traits(inner) != traits || !IsPlain(inner, 1) ||
        !node.attributes.empty() || !graph_.node(inner).attributes.empty())
      return {};
    const ValueId same = Has(traits, kIdempotent) ? node.inputs[0] : graph_.node(inner).inputs[0];
    return KeepsType(id, same) ? same : ValueId();
  }

  // Whether that input leaves the other one as it is.
  bool IsNeutral(NodeId id, size_t input) {
    const Node& node = graph_.node(id);
    const Traits traits = graph_.traits(id);
    const ValueId other = node.inputs[1 - input];
    const Tensor* tensor = graph_.constant(node.inputs[input]);
    if (tensor == nullptr || (!Has(traits, kZeroIsNeutral) && !Has(traits, kOneIsNeutral))) return false;
    const Fill fill = FillAt(node.inputs[input]);
    if (fill == Fill::kOther || !Has(traits, fill == Fill::kZeros ? kZeroIsNeutral : kOneIsNeutral))
      return false;
    if (!KeepsType(id, other) ||
        !ops::Absorbs(graph_.type(other).shape, graph_.type(node.inputs[input]).shape))
      return false;

    const DType dtype = graph_.op(id).def != nullptr ? tensor->dtype : graph_.type(other).dtype;
    if (fill == Fill::kOnes || !Has(traits, kCommutative) || IsIntegral(dtype)) return true;
    if (!zero_sign_matters_) zero_sign_matters_ = FindWhereZeroSignsMatter(graph_);
    return !(*zero_sign_matters_)[node.outputs[0]];
  }

  // Unlike registered ops, the caller's own may promote an element type.
  bool KeepsType(NodeId id, ValueId input) const {
    return graph_.op(id).def != nullptr ||
           ProvablyAlike(graph_.type(input), graph_.type(graph_.node(id).outputs[0]));
  }

  // Remembered, since one large constant may have many readers.
  Fill FillAt(ValueId constant) {
    std::optional<Fill>& fill = fills_[constant];
    if (!fill) fill = FillOf(*graph_.constant(constant));
    return *fill;
  }

  const Graph& graph_;
  Rewriter rewriter_;
  SideTable<ValueId, std::optional<Fill>> fills_;
  std::optional<SideTable<ValueId, bool>> zero_sign_matters_;
};

}  // namespace

StatusOr<bool> SimplifyAlgebra(Graph& graph, PassContext& context) {
  return Simplifier(graph, context).Run();
}

}  // namespace graphkiln
