// Changes of element type. Quantisation has no evaluation, so that quantised weights stay quantised.
#include <algorithm>
#include <bit>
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

// As Float16 rounds, but without a branch, so that it is vectorised.
uint16_t Float16Bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto magnitude = static_cast<int32_t>(bits & 0x7FFF'FFFFU);
  // Adding a half leaves the multiples of 2^-24 in the low bits, rounded by the processor.
  const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F00'0000;
  const int32_t normal = (magnitude - 0x3800'0000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const int32_t is_subnormal = -static_cast<int32_t>(magnitude < 0x3880'0000);
  const int32_t is_nan = -static_cast<int32_t>(magnitude > 0x7F80'0000);
  const int32_t rounded = std::min((subnormal & is_subnormal) | (normal & ~is_subnormal), 0x7C00);
  return static_cast<uint16_t>((bits >> 16U & 0x8000U) | rounded | (is_nan & 0x200));
}

// Every weight of a model may come this way, so it holds only the result and a piece of the source.
std::string ToFloat16(const Bytes& floats) {
  constexpr size_t kPieceBytes = size_t{2} << 20U;
  using Source [[gnu::aligned(1), gnu::may_alias]] = float;
  using Target [[gnu::aligned(1), gnu::may_alias]] = uint16_t;
  std::string halves(floats.size() / 2, '\0');
  for (size_t start = 0; start < floats.size(); start += kPieceBytes) {
    const Bytes piece = floats.Slice(floats.view().substr(start, kPieceBytes));
    const char* from = std::span(piece.view()).data();
    char* to = &halves[start / 2];
    const size_t count = piece.size() / sizeof(float);
#pragma omp simd
    for (size_t i = 0; i < count; ++i)
      reinterpret_cast<Target*>(to)[i] = Float16Bits(reinterpret_cast<const Source*>(from)[i]);
    piece.ReleasePages();
  }
  return halves;
}

std::optional<Tensor> EvaluateCast(const OpCall& call) {
  const Tensor& input = *call.data(0);
  const DType to = call.result().dtype;
  if (to == input.dtype) return input;
  if (input.dtype == DType::kF32 && to == DType::kF16) return ResultFromBytes(call, ToFloat16(input.bytes));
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
