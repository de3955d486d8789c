// Changes of element type. Quantisation has no evaluation, so that quantised weights stay quantised.
#include <cmath>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status ConvertTo(DType dtype, OpCall& call) {
  call.result() = {dtype, call.shape(0)};
  if (dtype != DType::kBool || call.type(0).dtype == DType::kBool)
    call.result().elements = call.type(0).elements;
  return OkStatus();
}

Status InferCast(OpCall& call) {
  GK_RETURN_IF_ERROR(RequireInt(call, "to"));
  return ConvertTo(DTypeFromOnnx(call.Int("to", 0)), call);
}

Status InferCastLike(OpCall& call) { return ConvertTo(call.type(1).dtype, call); }

std::optional<Tensor> EvaluateCast(const OpCall& call) {
  const Tensor& input = *call.data(0);
  const DType to = call.result().dtype;
  if (to == input.dtype) return input;
  if (IsIntegral(input.dtype)) return ResultFromElements(call, ReadElements<int64_t>(input));
  const std::vector<double> reals = ReadElements<double>(input);
  if (IsFloat(to) || to == DType::kBool) return ResultFromElements(call, reals);

  // ONNX does not say what becomes of a float that the integer type cannot hold.
  Numbers truncated;
  for (const double real : reals) {
    if (std::isnan(real) || std::abs(real) >= 0x1p63) return std::nullopt;
    truncated.push_back(static_cast<int64_t>(real));
  }
  const Tensor result = ResultFromElements(call, truncated);
  return ReadElements<int64_t>(result) == truncated ? std::optional(result) : std::nullopt;
}

bool Truncates(const OpCall& call) { return IsFloat(call.type(0).dtype) && IsInteger(call.result().dtype); }

Status InferBitCast(OpCall& call) {
  call.result() = {DTypeAttribute(call, "to", DType::kUnknown), call.shape(0)};
  return OkStatus();
}

Status InferPackedLength(OpCall& call, DType dtype, const Dim& length) {
  call.result() = {dtype, call.shape(0)};
  if (!call.shape(0)) return OkStatus();
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", -1), call.shape(0)->size()));
  (*call.result().shape)[axis] = length;
  return OkStatus();
}

Status InferPack(OpCall& call) {
  const DType dtype = DTypeAttribute(call, "output_type", DType::kU8);
  const int64_t word = std::max(BitWidth(dtype), 1);
  const Dim bits = call.dim(0, call.Int("axis", -1)) * IntAttribute(call, "bits");
  return InferPackedLength(call, dtype, (bits + (word - 1)).FloorDiv(word));
}

Status InferUnpack(OpCall& call) { return InferPackedLength(call, DType::kU8, call.Element(1)); }

Status InferDequantizePacked(OpCall& call) {
  call.result() = {DTypeAttribute(call, "output_dtype", DType::kF32), call.SymbolicList("shape", 1)};
  return OkStatus();
}

Status InferQuantize(OpCall& call) {
  const DType without_zero_point = DTypeAttribute(call, "output_dtype", DType::kU8);
  call.result() = {call.has(2) ? call.type(2).dtype : without_zero_point, call.shape(0)};
  return OkStatus();
}

Status InferDequantize(OpCall& call) {
  call.result() = {DTypeAttribute(call, "output_dtype", call.type(1).dtype), call.shape(0)};
  return OkStatus();
}

Status InferDynamicQuantize(OpCall& call) {
  call.result(0) = {DType::kU8, call.shape(0)};
  call.result(1) = {DType::kF32, Dims()};
  call.result(2) = {DType::kU8, Dims()};
  return OkStatus();
}

}  // namespace

void AddCastOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kElementwise;
  ops.Add("Cast",
          {.traits = kTraits, .infer = InferCast, .evaluate = EvaluateCast, .may_decline = Truncates});
  ops.Add("CastLike", {.since = 15,
                       .inputs = {2},
                       .infer = InferCastLike,
                       .evaluate = EvaluateCast,
                       .may_decline = Truncates,
                       .type_only = {1}});
  ops.Add("BitCast", {.since = 26, .infer = InferBitCast});
  ops.Add("Pack", {.since = 29, .infer = InferPack});
  ops.Add("Unpack", {.since = 29, .inputs = {2}, .infer = InferUnpack, .settings = {1}});
  ops.Add("DequantizePacked", {.since = 29, .infer = InferDequantizePacked});
  ops.Add("QuantizeLinear", {.since = 10, .inputs = {2, 3}, .infer = InferQuantize});
  ops.Add("DequantizeLinear", {.since = 10, .inputs = {2, 3}, .infer = InferDequantize});
  ops.Add("DynamicQuantizeLinear", {.since = 11, .outputs = {3}, .infer = InferDynamicQuantize});
}

}  // namespace graphkiln::ops
