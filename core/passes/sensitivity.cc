#include "core/passes/sensitivity.h"

#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

// Ops that divide by the input or look at its bits, and any that we know too little about.
bool Reveals(const Graph& graph, NodeId id, size_t input) {
  const Op& op = graph.op(id);
  if (op.def == nullptr || op.def->infer == nullptr || !RegionsOf(graph.node(id)).empty()) return true;
  if (op.IsOnnx("Div") || op.IsOnnx("QuantizeLinear")) return input == 1;
  if (op.IsOnnx("Pow")) return input == 0 && OpCall(graph, id).Real(1).value_or(-1) < 0;
  if (op.IsOnnx("Cast") || op.IsOnnx("CastLike")) {
    const ValueId output = graph.node(id).outputs[0];
    return output && !IsComputable(graph.type(output).dtype);
  }
  return op.IsOnnx("Reciprocal") || op.IsOnnx("BitCast") || (op.IsOnnx("BatchNormalization") && input == 4);
}

// Ops that give the same bits for both zeros.
bool Hides(const Graph& graph, NodeId id, size_t input) {
  const Op& op = graph.op(id);
  if (op.IsOnnx("Add")) return OpCall(graph, id).Real(1 - input).value_or(0) != 0;
  return op.IsOnnx("Exp") || op.IsOnnx("Sigmoid") || op.IsOnnx("Softmax") || op.IsOnnx("Abs");
}

// The floats among `worklist`, and all that they are computed from.
ValueSet WithSources(const Graph& graph, ValueList worklist,
                     bool (*hides)(const Graph&, NodeId, size_t) = nullptr) {
  ValueSet found(graph);
  SideTable<NodeId, bool> done;
  while (!worklist.empty()) {
    const ValueId value = worklist.back();
    worklist.pop_back();
    if (!value || IsIntegral(graph.type(value).dtype) || !found.Add(value)) continue;
    const NodeId id = graph.value(value).is_param ? graph.region(graph.value(value).region).owner
                                                  : graph.value(value).producer;
    if (!id || std::exchange(done[id], true)) continue;
    const Node& node = graph.node(id);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (hides == nullptr || !hides(graph, id, i)) worklist.push_back(node.inputs[i]);
    }
    for (const RegionId body : RegionsOf(node))
      std::ranges::copy(graph.region(body).results, std::back_inserter(worklist));
  }
  return found;
}

// A float that a running sum or a Fourier transform gives, with only plain steps in between.
bool IsAccumulated(const Graph& graph, ValueId value, int& steps_left) {
  const NodeId id = value ? graph.value(value).producer : NodeId();
  if (!id || IsIntegral(graph.type(value).dtype) || --steps_left < 0) return false;
  const Op& op = graph.op(id);
  if (op.IsOnnx("CumSum") || op.IsOnnx("STFT") || op.IsOnnx("DFT")) return true;
  return !Has(graph.traits(id), kCostly) && std::ranges::any_of(graph.node(id).inputs, [&](ValueId input) {
    return IsAccumulated(graph, input, steps_left);
  });
}

bool Magnifies(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  if (op.IsOnnx("QuantizeLinear") || op.IsOnnx("DynamicQuantizeLinear")) return true;
  int steps_left = 32;
  return (op.IsOnnx("Sin") || op.IsOnnx("Cos") || op.IsOnnx("Atan")) &&
         IsAccumulated(graph, graph.node(id).inputs[0], steps_left);
}

}  // namespace

ValueSet FindWhereZeroSignsMatter(const Graph& graph) {
  ValueList revealed;
  for (const RegionId region : AllRegions(graph)) {
    if (region != kMainRegion) std::ranges::copy(graph.region(region).results, std::back_inserter(revealed));
  }
  for (const NodeId id : AllNodes(graph)) {
    for (size_t i = 0; i < graph.node(id).inputs.size(); ++i) {
      if (Reveals(graph, id, i)) revealed.push_back(graph.node(id).inputs[i]);
    }
  }
  return WithSources(graph, std::move(revealed), Hides);
}

ValueSet FindWhereRoundingGrows(const Graph& graph) {
  ValueList magnified;
  for (const NodeId id : AllNodes(graph)) {
    if (Magnifies(graph, id)) magnified.push_back(graph.node(id).inputs[0]);
  }
  return WithSources(graph, std::move(magnified));
}

}  // namespace graphkiln
