// Ops that make a tensor from nothing but settings.
#include <algorithm>
#include <cmath>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

std::optional<Tensor> EvaluateConstant(const OpCall& call) {
  const Attributes& attributes = call.attributes();
  if (attributes.size() != 1) return std::nullopt;
  if (const auto* tensor = std::get_if<Tensor>(&attributes[0].value)) return *tensor;
  if (const auto* ints = FindAttribute<Numbers>(attributes, "value_ints")) return Int64Vector(*ints);
  if (const auto* one = FindAttribute<int64_t>(attributes, "value_int"))
    return MakeTensor<int64_t>(DType::kI64, {}, {*one});
  if (const auto* one = FindAttribute<double>(attributes, "value_float"))
    return MakeTensor<double>(DType::kF32, {}, {*one});
  if (const auto* floats = FindAttribute<std::vector<double>>(attributes, "value_floats")) {
    return MakeTensor(DType::kF32, {std::ssize(*floats)}, *floats);
  }
  return std::nullopt;
}

Status InferConstant(OpCall& call) {
  const std::optional<Tensor> tensor = EvaluateConstant(call);
  if (!tensor) return OkStatus();
  call.result() = tensor->type();
  if (call.result().tracked_count() && !tensor->weight) {
    const Numbers numbers = ReadElements<int64_t>(*tensor);
    call.result().elements = Dims(numbers.begin(), numbers.end());
  }
  return OkStatus();
}

// Nothing unless it is one element, at hand.
std::optional<Tensor> FillValue(const OpCall& call) {
  if (call.attributes().empty()) return MakeTensor<float>(DType::kF32, {}, {0});
  const auto* value = FindAttribute<Tensor>(call.attributes(), "value");
  if (value == nullptr || value->weight || value->count() != 1) return std::nullopt;
  return Tensor{value->dtype, {}, value->bytes};
}

Status InferConstantOfShape(OpCall& call) {
  const std::optional<Tensor> value = FillValue(call);
  call.result() = {value ? value->dtype : DType::kUnknown, call.Elements(0)};
  if (const std::optional<size_t> count = call.result().tracked_count()) {
    call.result().elements = Dims(*count, ReadElements<int64_t>(*value)[0]);
  }
  return OkStatus();
}

std::optional<Tensor> EvaluateConstantOfShape(const OpCall& call) {
  return BroadcastTo(*FillValue(call), ResultShape(call));
}

// Floats count only where they are whole and small, since every runtime then computes the same ones.
Dim RangeBound(const OpCall& call, size_t input) {
  if (IsIntegral(call.type(input).dtype)) return call.Element(input);
  const Tensor* tensor = call.data(input);
  if (tensor == nullptr || tensor->count() != 1 ||
      (tensor->dtype != DType::kF32 && tensor->dtype != DType::kF64))
    return {};
  const double real = ReadElements<double>(*tensor)[0];
  const bool exact =
      std::abs(real) < 0x1p23 && real == std::trunc(real) && (real != 0 || !std::signbit(real));
  return exact ? static_cast<int64_t>(real) : Dim();
}

Status InferRange(OpCall& call) {
  GK_ASSIGN_OR_RETURN(const DType dtype, CommonDType(call));
  const Dim delta = RangeBound(call, 2);
  if (delta.Is(0)) return Invalid("it has a delta of 0");
  const int64_t direction = delta.IsAtLeast(0) ? 1 : -1;
  const Dim distance = (RangeBound(call, 1) - RangeBound(call, 0)) * direction;
  const std::optional<int64_t> stride = (delta * direction).constant();
  Dim count;
  if (stride && distance.IsAtLeast(0)) {
    count = (distance + (*stride - 1)).FloorDiv(*stride);
  } else if (stride && distance.constant()) {
    count = 0;
  }
  call.result() = {dtype, Dims{count}};
  return OkStatus();
}

std::optional<Tensor> EvaluateRange(const OpCall& call) {
  if (!RangeBound(call, 0).constant()) return std::nullopt;
  const int64_t start = *RangeBound(call, 0).constant();
  const int64_t delta = *RangeBound(call, 2).constant();
  Numbers elements(ResultShape(call)[0]);
  for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = start + i * delta;
  return ResultFromElements(call, elements);
}

// The dtype attribute, or else the input's.
Status InferDrawnLike(OpCall& call) {
  call.result() = {DTypeAttribute(call, "dtype", call.type(0).dtype), call.shape(0)};
  return OkStatus();
}

std::optional<Tensor> EvaluateEyeLike(const OpCall& call) {
  const Numbers shape = ResultShape(call);
  if (shape.size() != 2) return std::nullopt;
  Numbers elements(shape[0] * shape[1]);
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] = i % shape[1] - i / shape[1] == call.Int("k", 0) ? 1 : 0;
  return ResultFromElements(call, elements);
}

Status InferMultinomial(OpCall& call) {
  call.result() = {DTypeAttribute(call, "dtype", DType::kI32),
                   Dims{call.dim(0, 0), call.Int("sample_size", 1)}};
  return OkStatus();
}

Status InferDrawn(OpCall& call) {
  call.result().dtype = DTypeAttribute(call, "dtype", DType::kF32);
  if (const auto* shape = FindAttribute<Numbers>(call.attributes(), "shape"))
    call.result().shape = Dims(shape->begin(), shape->end());
  return OkStatus();
}

}  // namespace

void AddGeneratorOps(OnnxOps& ops) {
  ops.Add("Constant", {.inputs = {0}, .infer = InferConstant, .evaluate = EvaluateConstant});
  ops.Add("ConstantOfShape",
          {.since = 9, .infer = InferConstantOfShape, .evaluate = EvaluateConstantOfShape, .settings = {0}});
  ops.Add(
      "Range",
      {.since = 11, .inputs = {3}, .infer = InferRange, .evaluate = EvaluateRange, .settings = {0, 1, 2}});
  ops.Add("EyeLike", {.since = 9, .infer = InferDrawnLike, .evaluate = EvaluateEyeLike, .type_only = {0}});
  ops.AddEach({{"RandomNormal"}, {"RandomUniform"}}, {.inputs = {0}, .traits = kRandom, .infer = InferDrawn});
  ops.AddEach({{"RandomNormalLike"}, {"RandomUniformLike"}, {"Bernoulli", 15}},
              {.traits = kRandom, .infer = InferDrawnLike});
  ops.Add("Multinomial", {.traits = kRandom, .infer = InferMultinomial});
}

}  // namespace graphkiln::ops
