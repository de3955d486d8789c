// Functions of one element.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// Computed in double. For a narrower type that rounds as computing in the type itself would, or better.
template <double (*kReal)(double), int64_t (*kInteger)(int64_t) = nullptr>
std::optional<Tensor> Apply(const OpCall& call) {
  const auto map = [&]<typename T>(T (*function)(T)) -> std::optional<Tensor> {
    if (function == nullptr) return std::nullopt;
    std::vector<T> elements = ReadElements<T>(*call.data(0));
    for (T& element : elements) element = function(element);
    return ResultFromElements(call, elements);
  };
  return IsFloat(call.type(0).dtype) ? map(kReal) : map(kInteger);
}

double Negate(double x) { return -x; }
int64_t Negate(int64_t x) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }
int64_t Magnitude(int64_t x) { return x < 0 ? Negate(x) : x; }
int64_t Complement(int64_t x) { return -1 - x; }
double Reciprocal(double x) { return 1 / x; }
double Logistic(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double Softsign(double x) { return x / (1 + std::abs(x)); }

template <typename T>
T Rectify(T x) {
  return x < 0 ? 0 : x;
}

template <typename T>
T SignOf(T x) {
  return std::isnan(x) ? x : static_cast<T>(int{x > 0} - int{x < 0});
}

bool IsHalf(const OpCall& call) { return IsFloat(call.type(0).dtype) && BitWidth(call.type(0).dtype) == 16; }

// A bound that is left out is the type's largest number, and not infinity.
template <typename T>
std::vector<T> BoundOfClip(const OpCall& call, size_t input, std::string_view attribute, T widest) {
  if (call.has(input)) return ReadElements<T>(*call.data(input));
  const auto* stated = FindAttribute<double>(call.attributes(), attribute);
  return {stated != nullptr && IsFloat(call.type(0).dtype) ? static_cast<T>(*stated) : widest};
}

std::optional<Tensor> EvaluateClip(const OpCall& call) {
  return WithComputeType(call.type(0).dtype, [&]<typename T>(T) -> std::optional<Tensor> {
    const std::vector<T> least = BoundOfClip(call, 1, "min", std::numeric_limits<T>::lowest());
    const std::vector<T> most = BoundOfClip(call, 2, "max", std::numeric_limits<T>::max());
    if (least.size() != 1 || most.size() != 1 || IsHalf(call)) return std::nullopt;
    std::vector<T> elements = ReadElements<T>(*call.data(0));
    for (T& element : elements) element = std::min(std::max(element, least[0]), most[0]);
    return ResultFromElements(call, elements);
  });
}

std::optional<Tensor> EvaluateIsNaN(const OpCall& call) {
  std::vector<double> elements = ReadElements<double>(*call.data(0));
  for (double& x : elements) x = std::isnan(x) ? 1 : 0;
  return ResultFromElements(call, elements);
}

std::optional<Tensor> EvaluateIsInf(const OpCall& call) {
  std::vector<double> elements = ReadElements<double>(*call.data(0));
  for (double& x : elements)
    x = std::isinf(x) && call.Int(x < 0 ? "detect_negative" : "detect_positive", 1) != 0 ? 1 : 0;
  return ResultFromElements(call, elements);
}

Status InferNeg(OpCall& call) {
  call.result() = call.type(0);
  if (call.result().dtype == DType::kBool) call.result().elements.reset();
  if (call.result().elements) {
    for (Dim& element : *call.result().elements) element = element * -1;
  }
  return OkStatus();
}

Status InferPredicate(OpCall& call) {
  call.result() = {DType::kBool, call.shape(0)};
  return OkStatus();
}

Status InferDropout(OpCall& call) {
  call.result(1) = {call.opset() >= 10 ? DType::kBool : DType::kUnknown, call.shape(0)};
  return InferLikeInput(call);
}

}  // namespace

void AddUnaryOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kElementwise;
  const auto add = [&](std::string_view name, int since, decltype(OpDef::evaluate) evaluate,
                       Traits more = 0) {
    ops.Add(name, {.since = since, .traits = kTraits | more, .infer = InferLikeInput, .evaluate = evaluate});
  };
  ops.Add("Neg", {.traits = kTraits | kSelfInverse, .infer = InferNeg, .evaluate = Apply<Negate, Negate>});
  add("Abs", 1, Apply<std::fabs, Magnitude>, kIdempotent);
  add("Relu", 1, Apply<Rectify, Rectify>, kIdempotent);
  add("Sign", 9, Apply<SignOf, SignOf>, kIdempotent);
  add("BitwiseNot", 18, Apply<nullptr, Complement>, kSelfInverse);

  const auto add_real = [&](std::string_view name, int since, decltype(OpDef::evaluate) evaluate,
                            Traits more = kApproximate) {
    ops.Add(name, {.since = since,
                   .traits = kTraits | more,
                   .infer = InferLikeInput,
                   .evaluate = evaluate,
                   .may_decline = IsNotFloat});
  };
  add_real("Reciprocal", 1, Apply<Reciprocal>, 0);
  add_real("Sqrt", 1, Apply<std::sqrt>, 0);
  add_real("Floor", 1, Apply<std::floor>, kIdempotent);
  add_real("Ceil", 1, Apply<std::ceil>, kIdempotent);
  add_real("Round", 11, Apply<std::nearbyint>, kIdempotent);
  add_real("Exp", 1, Apply<std::exp>);
  add_real("Expm1", 29, Apply<std::expm1>);
  add_real("Log", 1, Apply<std::log>);
  add_real("Log1p", 29, Apply<std::log1p>);
  add_real("Sin", 7, Apply<std::sin>);
  add_real("Cos", 7, Apply<std::cos>);
  add_real("Tan", 7, Apply<std::tan>);
  add_real("Asin", 7, Apply<std::asin>);
  add_real("Acos", 7, Apply<std::acos>);
  add_real("Atan", 7, Apply<std::atan>);
  add_real("Sinh", 9, Apply<std::sinh>);
  add_real("Cosh", 9, Apply<std::cosh>);
  add_real("Tanh", 1, Apply<std::tanh>);
  add_real("Asinh", 9, Apply<std::asinh>);
  add_real("Acosh", 9, Apply<std::acosh>);
  add_real("Atanh", 9, Apply<std::atanh>);
  add_real("Erf", 9, Apply<std::erf>);
  add_real("Sigmoid", 1, Apply<Logistic>);
  add_real("Softplus", 1, Apply<Softplus>);
  add_real("Softsign", 1, Apply<Softsign>);

  ops.AddEach({{"Celu", 12},
               {"Elu"},
               {"Gelu", 20},
               {"HardSigmoid"},
               {"HardSwish", 14},
               {"LeakyRelu"},
               {"Mish", 18},
               {"Selu"},
               {"Shrink", 9},
               {"Swish", 24},
               {"ThresholdedRelu", 10}},
              {.traits = kTraits, .infer = InferLikeInput});
  OpDef clip{.traits = kTraits, .infer = InferLikeInput, .evaluate = EvaluateClip, .may_decline = IsHalf};
  ops.Add("Clip", clip);
  clip.inputs = {1, 3};
  ops.AddEach({{"Clip", 11}}, clip);
  ops.Add("IsNaN", {.since = 9, .traits = kTraits, .infer = InferPredicate, .evaluate = EvaluateIsNaN});
  ops.Add("IsInf", {.since = 10, .traits = kTraits, .infer = InferPredicate, .evaluate = EvaluateIsInf});

  ops.Add("Dropout", {.outputs = {1, 2}, .traits = kRandom, .infer = InferDropout});
  ops.Add("Dropout", {.since = 12,
                      .inputs = {1, 3},
                      .outputs = {1, 2},
                      .traits = kRandom,
                      .infer = InferDropout,
                      .settings = {2}});
}

}  // namespace graphkiln::ops
