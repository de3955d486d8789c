// Removes nodes whose settings make them give their input back.
#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ops/inference.h"
#include "core/ops/permutation.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {
namespace {

bool AllEqual(const std::optional<std::vector<int64_t>>& numbers, int64_t expected) {
  return numbers && std::ranges::all_of(*numbers, [&](int64_t number) { return number == expected; });
}

bool GivesFirstInput(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  const OpCall call(graph, id);
  const Type& output = graph.type(graph.node(id).outputs[0]);
  const auto keeps_shape = [&] {
    return output.shape && call.shape(0) && ProvablyEqual(*output.shape, *call.shape(0));
  };
  const bool keeps_dtype = output.dtype != DType::kUnknown && output.dtype == call.type(0).dtype;

  if (op.IsOnnx("Identity")) return true;
  if (Has(graph.traits(id), kReshapes)) return !HasEffects(graph.traits(id)) && keeps_dtype && keeps_shape();
  if (op.IsOnnx("Cast") || op.IsOnnx("CastLike")) return keeps_dtype;
  if (op.IsOnnx("Dropout")) return !call.has(2) || call.Flag(2) == false;
  if (op.IsOnnx("Expand")) return ops::Absorbs(call.shape(0), call.Elements(1));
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

}  // namespace

StatusOr<bool> RemoveNoOps(Graph& graph, PassContext& context) {
  Rewriter rewriter(graph, context);
  rewriter.Sweep([&](NodeId id) {
    const Node& node = graph.node(id);
    if (node.input(0) && !node.outputs.empty() && node.outputs[0] && OutputsUnused(graph, id, 1) &&
        GivesFirstInput(graph, id))
      rewriter.Replace(id, ValueId(node.inputs[0]));
  });
  return rewriter.changed();
}

}  // namespace graphkiln
