#include "core/passes/zero_signs.h"

#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

std::optional<double> Scalar(const OpCall& call, size_t input) {
  const Tensor* tensor = call.data(input);
  if (tensor == nullptr || !IsComputable(tensor->dtype) || tensor->count() != 1) return std::nullopt;
  return ReadElements<double>(*tensor)[0];
}

// Ops that divide by the input or look at its bits, and any that we know too little about.
bool Reveals(const Graph& graph, NodeId id, size_t input) {
  const Op& op = graph.op(id);
  if (op.def == nullptr || op.def->infer == nullptr || !RegionsOf(graph.node(id)).empty()) return true;
  if (op.IsOnnx("Div") || op.IsOnnx("QuantizeLinear")) return input == 1;
  if (op.IsOnnx("Pow")) return input == 0 && Scalar(OpCall(graph, id), 1).value_or(-1) < 0;
  if (op.IsOnnx("Cast") || op.IsOnnx("CastLike")) {
    const ValueId output = graph.node(id).outputs[0];
    return output && !IsComputable(graph.type(output).dtype);
  }
  return op.IsOnnx("Reciprocal") || (op.IsOnnx("BatchNormalization") && input == 4);
}

// Ops that give the same bits for both zeros.
bool Hides(const Graph& graph, NodeId id, size_t input) {
  const Op& op = graph.op(id);
  if (op.IsOnnx("Add")) return Scalar(OpCall(graph, id), 1 - input).value_or(0) != 0;
  return op.IsOnnx("Exp") || op.IsOnnx("Sigmoid") || op.IsOnnx("Softmax") || op.IsOnnx("Abs");
}

}  // namespace

SideTable<ValueId, bool> FindWhereZeroSignsMatter(const Graph& graph) {
  SideTable<ValueId, bool> matters(graph.value_capacity());
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId result : graph.region(region).results) matters[result] |= region != kMainRegion;
  }
  std::vector<NodeId> readers_first = AllNodes(graph, Nesting::kBodyFirst);
  std::ranges::reverse(readers_first);
  for (const NodeId id : readers_first) {
    const Node& node = graph.node(id);
    const bool passes_on =
        std::ranges::any_of(node.outputs, [&](ValueId output) { return output && matters[output]; });
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i] || IsIntegral(graph.type(node.inputs[i]).dtype)) continue;
      matters[node.inputs[i]] |= Reveals(graph, id, i) || (passes_on && !Hides(graph, id, i));
    }
  }
  return matters;
}

}  // namespace graphkiln
