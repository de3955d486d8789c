#include "core/passes/load_stage_rules.h"

#include "core/ir/op_call.h"
#include "core/ir/verifier.h"

namespace graphkiln {
namespace {

// The client holds a node's inputs and its result at once, and some kernels work in doubles.
constexpr int64_t kLargestMoved = int64_t{128} << 20U;
constexpr int64_t kLargestComputed = int64_t{16} << 20U;

bool FitsInMemory(const OpDef& def, const OpCall& call) {
  if (Has(def.traits, kReshapes)) return true;
  const bool scales_in_place = call.result().dtype == DType::kF32 && (call.Is("Mul") || call.Is("Div")) &&
                               call.result().shape == call.shape(0);
  if (Has(def.traits, kMovesData) || scales_in_place) return call.result().byte_size() <= kLargestMoved;
  const auto is_small = [](const Type& type) {
    return (Product(*type.shape) * 4).constant().value_or(INT64_MAX) <= kLargestComputed;
  };
  return is_small(call.result()) && (!call.has(0) || is_small(call.type(0)));
}

}  // namespace

bool CanLeaveToClient(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const OpDef* def = graph.op(id).def;
  if (def == nullptr || def->evaluate == nullptr || node.inputs.empty() || node.outputs.size() != 1)
    return false;
  for (const ValueId input : node.inputs) {
    if (input && !IsKnownAtLoad(graph, input)) return false;
  }
  // Inference runs again, since in a region it may have failed without a word.
  OpCall call(graph, id);
  if (!call.Infer().ok() || !call.result().byte_size() || !call.result().static_shape() ||
      !HasEvaluableTypes(*def, call) || (def->may_decline != nullptr && def->may_decline(call)) ||
      !FitsInMemory(*def, call))
    return false;
  // A bad index or an integer division by zero stops the model too, unless it is in a region that never runs.
  if (node.region == kMainRegion) return true;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (call.has(i) && def->settings.contains(i) && !call.Ints(i)) return false;
  }
  return IsFloat(call.result().dtype) || Has(def->traits, kMovesData);
}

}  // namespace graphkiln
