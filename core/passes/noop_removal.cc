// Removes nodes that give one of their inputs back.
#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ops/permutation.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"
#include "core/passes/zero_signs.h"

namespace graphkiln {
namespace {

bool AllEqual(const std::optional<std::vector<int64_t>>& numbers, int64_t expected) {
  return numbers && std::ranges::all_of(*numbers, [&](int64_t number) { return number == expected; });
}

// Whether broadcasting against `other` is sure to leave `shape` as it is.
bool Absorbs(const std::optional<Dims>& shape, const std::optional<Dims>& other) {
  if (!other || other->empty()) return other.has_value();
  return shape && other->size() <= shape->size() &&
         std::equal(other->rbegin(), other->rend(), shape->rbegin(), [](const Dim& theirs, const Dim& ours) {
           return theirs.Is(1) || ProvablyEqual(theirs, ours);
         });
}

// Finds, for one node, the input that its first output is provably equal to.
class NoOpFinder {
 public:
  explicit NoOpFinder(const Graph& graph) : graph_(graph) {}

  ValueId Find(NodeId id) {
    const Node& node = graph_.node(id);
    if (node.inputs.empty() || node.outputs.empty() || !node.outputs[0] || !OutputsUnused(graph_, id, 1))
      return {};
    if (GivesFirstInput(id)) return node.inputs[0];
    const Op& op = graph_.op(id);
    const bool commutes = op.IsOnnx("Add") || op.IsOnnx("Mul");
    if ((commutes || op.IsOnnx("Sub") || op.IsOnnx("Div")) && IsNeutral(id, 1)) return node.inputs[0];
    return commutes && IsNeutral(id, 0) ? node.inputs[1] : ValueId();
  }

 private:
  bool GivesFirstInput(NodeId id) const {
    const Op& op = graph_.op(id);
    const OpCall call(graph_, id);
    const Type& output = graph_.type(graph_.node(id).outputs[0]);
    const auto keeps_shape = [&] {
      return output.shape && call.shape(0) && ProvablyEqual(*output.shape, *call.shape(0));
    };
    const bool keeps_dtype = output.dtype != DType::kUnknown && output.dtype == call.type(0).dtype;

    if (op.IsOnnx("Identity")) return true;
    if (Has(graph_.traits(id), kReshapes))
      return !HasEffects(graph_.traits(id)) && keeps_dtype && keeps_shape();
    if (op.IsOnnx("Cast") || op.IsOnnx("CastLike")) return keeps_dtype;
    if (op.IsOnnx("Dropout")) return !call.has(2) || call.Flag(2) == false;
    if (op.IsOnnx("Expand")) return Absorbs(call.shape(0), call.Elements(1));
    if (op.IsOnnx("Tile")) return AllEqual(call.Ints(1), 1);
    if (op.IsOnnx("Pad")) return AllEqual(call.List("pads", 1), 0);
    if (op.IsOnnx("Slice")) return keeps_shape() && (!call.has(4) || AllEqual(call.Ints(4), 1));
    if (op.IsOnnx("Split")) return call.output_count() == 1;
    if (op.IsOnnx("Transpose")) {
      const auto permutation = ops::PermutationOf(call);
      return permutation && std::ranges::is_sorted(*permutation);
    }
    return call.input_count() == 1 && (op.IsOnnx("Concat") || op.IsOnnx("Sum") || op.IsOnnx("Mean") ||
                                       op.IsOnnx("Min") || op.IsOnnx("Max"));
  }

  // Whether that input of Add, Sub, Mul or Div leaves the other one as it is.
  bool IsNeutral(NodeId id, size_t input) {
    const Node& node = graph_.node(id);
    const Op& op = graph_.op(id);
    const Tensor* tensor = graph_.constant(node.inputs[input]);
    const Fill neutral = op.IsOnnx("Add") || op.IsOnnx("Sub") ? Fill::kZeros : Fill::kOnes;
    if (tensor == nullptr || FillAt(node.inputs[input]) != neutral) return false;
    if (!Absorbs(graph_.type(node.inputs[1 - input]).shape, graph_.type(node.inputs[input]).shape))
      return false;
    if (!op.IsOnnx("Add") || IsIntegral(tensor->dtype)) return true;
    if (!zero_sign_matters_) zero_sign_matters_ = FindWhereZeroSignsMatter(graph_);
    return !(*zero_sign_matters_)[node.outputs[0]];
  }

  // Remembered, since one large constant may have many readers.
  Fill FillAt(ValueId constant) {
    std::optional<Fill>& fill = fills_[constant];
    if (!fill) fill = FillOf(*graph_.constant(constant));
    return *fill;
  }

  const Graph& graph_;
  SideTable<ValueId, std::optional<Fill>> fills_;
  std::optional<SideTable<ValueId, bool>> zero_sign_matters_;
};

}  // namespace

StatusOr<bool> RemoveNoOps(Graph& graph, PassContext& /*context*/) {
  NoOpFinder finder(graph);
  Rewriter rewriter(graph);
  rewriter.Sweep([&](NodeId node) {
    if (const ValueId same = finder.Find(node)) rewriter.Replace(node, same);
  });
  return rewriter.changed();
}

}  // namespace graphkiln
