#include "client/cpp/float16_ops.h"

#include <algorithm>

#include "core/ir/op_call.h"
#include "core/ir/verifier.h"

namespace graphkiln::client {
namespace {

using OpNames = std::initializer_list<std::string_view>;

bool IsAnyOf(const Op& op, OpNames names) {
  return op.def != nullptr && op.domain == kOnnxDomain && std::ranges::find(names, op.name) != names.end();
}

bool MovesElements(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  if (IsAnyOf(op, {"Scatter", "ScatterElements", "ScatterND"}))
    return OpCall(graph, id).Text("reduction", "none") == "none";
  return Has(graph.traits(id), kMovesData) || IsAnyOf(op, {"Pad", "Trilu", "Dropout"});
}

bool FitsInFloat16(DType dtype) {
  return dtype == DType::kBool || dtype == DType::kU8 || dtype == DType::kI8 || dtype == DType::kF16;
}

}  // namespace

Float16Role Float16RoleOf(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  const Node& node = graph.node(id);
  const auto is_untyped = [&](ValueId value) { return value && graph.type(value).dtype == DType::kUnknown; };
  if (std::ranges::any_of(node.inputs, is_untyped) || std::ranges::any_of(node.outputs, is_untyped))
    return Float16Role::kStays;
  if (op.IsOnnx("Cast")) {
    const DType from = graph.type(node.inputs[0]).dtype;
    if (from == DType::kF32) return Float16Role::kFollows;
    return FitsInFloat16(from) ? Float16Role::kComputes : Float16Role::kStays;
  }
  // Their further outputs are statistics.
  if (IsAnyOf(op, {"BatchNormalization", "LayerNormalization"}))
    return node.outputs.size() == 1 ? Float16Role::kComputes : Float16Role::kStays;
  if (IsAnyOf(op, {"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}) ||
      IsAnyOf(op, {"Abs", "Add", "Clip", "Div", "Max", "Mean", "Min", "Mul", "Neg", "Sqrt", "Sub", "Sum",
                   "Where"}) ||
      IsAnyOf(op, {"Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu",
                   "Selu"}) ||
      IsAnyOf(op, {"Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu", "LogSoftmax",
                   "Softmax"}) ||
      IsAnyOf(op,
              {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean"}) ||
      IsAnyOf(op, {"ReduceMin", "Resize", "RMSNormalization", "RotaryEmbedding", "Upsample"}))
    return Float16Role::kComputes;
  const bool only_looks = IsAnyOf(op, {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "IsNaN",
                                       "Less", "LessOrEqual", "Shape", "Size", "TopK"});
  return only_looks || MovesElements(graph, id) ? Float16Role::kFollows : Float16Role::kStays;
}

bool IsLayer(const Graph& graph, NodeId id) {
  const OpCall call(graph, id);
  const bool is_outer_product = (call.Is("MatMul") && call.dim(0, -1).Is(1)) ||
                                (call.Is("Einsum") && call.type(0).rank() == 1 && call.type(1).rank() == 1);
  return Has(graph.traits(id), kCostly) && !is_outer_product;
}

std::optional<size_t> ExactInputOf(const Op& op) {
  if (IsAnyOf(op, {"Cos", "Sin", "Tan"})) return 0;
  if (IsAnyOf(op, {"GridSample", "MaxRoiPool", "RoiAlign"})) return 1;
  return std::nullopt;
}

bool GivesWideValues(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  const ValueList& inputs = graph.node(id).inputs;
  if (op.IsOnnx("Mul")) return inputs[0] == inputs[1];
  if (IsAnyOf(op, {"Cast", "CastLike"})) {
    const DType from = graph.type(inputs[0]).dtype;
    return from != DType::kUnknown && from != DType::kF32 && !FitsInFloat16(from);
  }
  return IsAnyOf(op, {"CumProd", "CumSum", "DequantizeLinear", "DFT", "Exp", "Pow", "Range", "Reciprocal",
                      "ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare", "STFT"});
}

bool KeepsValuesWide(const Graph& graph, NodeId id) {
  const Op& op = graph.op(id);
  if (IsAnyOf(op, {"Div", "Mul"})) {
    return std::ranges::any_of(graph.node(id).inputs, [&](ValueId input) {
      return IsKnownAtLoad(graph, input) && graph.type(input).byte_size() == sizeof(float);
    });
  }
  return MovesElements(graph, id) || IsAnyOf(op, {"Abs", "Add", "Cast", "Clip", "Max", "Min", "Neg",
                                                  "ReduceMax", "ReduceMean", "Sqrt", "Sub", "Sum", "Where"});
}

bool PassesLargeValues(const Graph& graph, NodeId id, size_t input) {
  const Op& op = graph.op(id);
  return MovesElements(graph, id) || (op.IsOnnx("Div") && input == 0) ||
         IsAnyOf(op, {"Add", "Cast", "CastLike", "Clip", "Max", "Min", "Mul", "Neg", "Sub", "Sum", "Where"});
}

}  // namespace graphkiln::client
