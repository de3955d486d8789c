#include "core/ops/analysis/sensitivity.h"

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

// Adds the floats among `worklist`, and all that they are computed from.
void AddWithSources(const Graph& graph, ValueList worklist, ValueSet& found,
                    bool (*hides)(const Graph&, NodeId, size_t) = nullptr) {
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

// With ONNX Runtime's own ops that quantise their first input, or may.
bool IsQuantiser(const Op& op) {
  if (op.domain != "com.microsoft") return op.IsOnnx("QuantizeLinear") || op.IsOnnx("DynamicQuantizeLinear");
  return op.name == "QuantizeLinear" || op.name.starts_with("DynamicQuantize") || op.name == "MatMulNBits";
}

// ONNX Runtime makes a MatMulNBits of a product with dequantised weights.
bool Quantises(const Graph& graph, NodeId id) {
  if (graph.node(id).inputs.empty()) return false;
  if (!graph.op(id).IsOnnx("MatMul")) return IsQuantiser(graph.op(id));
  const std::optional<OpCall> weight = OpCall(graph, id).Producer(1);
  return weight && weight->Is("DequantizeLinear") && weight->Int("block_size", 0) > 0;
}

bool Magnifies(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  if (Quantises(graph, id)) return true;
  int steps_left = 32;
  return (op.IsOnnx("Sin") || op.IsOnnx("Cos") || op.IsOnnx("Atan")) &&
         IsAccumulated(graph, graph.node(id).inputs[0], steps_left);
}

// Ops whose result jumps where that input passes a whole number, as a size computed in floats does exactly.
bool Steps(const Graph& graph, NodeId id, size_t input) {
  const Op& op = graph.op(id);
  if (op.IsOnnx("Cast") || op.IsOnnx("CastLike")) {
    const ValueId output = graph.node(id).outputs[0];
    return input == 0 && output && !IsFloat(graph.type(output).dtype);
  }
  if (op.IsOnnx("Resize") || op.IsOnnx("Upsample")) return input > 0;
  return op.IsOnnx("Floor") || op.IsOnnx("Ceil") || op.IsOnnx("Round") || op.IsOnnx("Mod") ||
         op.IsOnnx("Range");
}

// A long sum's last bits depend on the machine anyway.
bool Blurs(const Graph& graph, NodeId id, size_t /*input*/) { return Has(graph.traits(id), kCostly); }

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
  ValueSet found(graph);
  AddWithSources(graph, std::move(revealed), found, Hides);
  return found;
}

ValueSet FindWhereRoundingGrows(const Graph& graph) {
  ValueList magnified;
  ValueList stepped;
  for (const NodeId id : AllNodes(graph)) {
    const ValueList& inputs = graph.node(id).inputs;
    if (Magnifies(graph, id)) magnified.push_back(inputs[0]);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (Steps(graph, id, i)) stepped.push_back(inputs[i]);
    }
  }
  ValueSet found(graph);
  AddWithSources(graph, std::move(magnified), found);
  AddWithSources(graph, std::move(stepped), found, Blurs);
  return found;
}

ValueSet FindWhatIsQuantised(const Graph& graph) {
  bool has_quantised_ops = false;
  for (size_t index = 0; index < graph.op_capacity(); ++index)
    has_quantised_ops |=
        IsQuantiser(graph.op(OpId(index))) || graph.op(OpId(index)).IsOnnx("DequantizeLinear");
  ValueSet found(graph);
  if (!has_quantised_ops) return found;
  ValueList quantised;
  for (const NodeId id : AllNodes(graph)) {
    if (Quantises(graph, id)) quantised.push_back(graph.node(id).inputs[0]);
  }
  AddWithSources(graph, std::move(quantised), found);
  return found;
}

bool WouldJoinComputations(const Graph& graph, ValueId value, ValueId replacement) {
  const auto is_see_through = [&](NodeId id) {
    return graph.op(id).IsOnnx("Identity") || graph.op(id).IsOnnx("Cast") || graph.op(id).IsOnnx("Dropout");
  };
  const auto computes = [&](NodeId id) {
    return id && (!Has(graph.traits(id), kMovesData) || is_see_through(id));
  };
  const NodeId old_source = graph.value(value).producer;
  if (is_see_through(old_source) || !computes(graph.value(replacement).producer)) return false;
  bool has_computing_reader = false;
  graph.ForEachUse(value, [&](NodeId user, size_t) { has_computing_reader |= computes(user); });
  return has_computing_reader;
}

}  // namespace graphkiln
