// Changes of element type. Quantisation has no evaluation, so that quantised weights stay quantised.
#include <cmath>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status ConvertTo(DType dtype, OpCall& call) {
  call.result() = {dtype, call.shape(0)};
  if (dtype == call.type(0).dtype) call.result().elements = call.type(0).elements;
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

Status InferQuantize(OpCall& call) {
  const DType stated = DTypeFromOnnx(call.Int("output_dtype", 0));
  const DType without_zero_point = stated == DType::kUnknown ? DType::kU8 : stated;
  call.result() = {call.has(2) ? call.type(2).dtype : without_zero_point, call.shape(0)};
  return OkStatus();
}

Status InferDequantize(OpCall& call) {
  const DType stated = DTypeFromOnnx(call.Int("output_dtype", 0));
  call.result() = {stated == DType::kUnknown ? call.type(1).dtype : stated, call.shape(0)};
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
  ops.Add("Cast", {.traits = kTraits, .infer = InferCast, .evaluate = EvaluateCast});
  ops.Add("CastLike",
          {.since = 15, .inputs = {2}, .infer = InferCastLike, .evaluate = EvaluateCast, .type_only = {1}});
  ops.Add("QuantizeLinear", {.since = 10, .inputs = {2, 3}, .infer = InferQuantize});
  ops.Add("DequantizeLinear", {.since = 10, .inputs = {2, 3}, .infer = InferDequantize});
  ops.Add("DynamicQuantizeLinear", {.since = 11, .outputs = {3}, .infer = InferDynamicQuantize});
}

}  // namespace graphkiln::ops
