// Functions of one element.
#include <cmath>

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
double Reciprocal(double x) { return 1 / x; }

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
  add("Neg", 1, Apply<Negate, Negate>, kSelfInverse);
  add("Abs", 1, Apply<std::fabs, Magnitude>, kIdempotent);
  add("Reciprocal", 1, Apply<Reciprocal>);
  add("Sqrt", 1, Apply<std::sqrt>);
  add("Floor", 1, Apply<std::floor>, kIdempotent);
  add("Ceil", 1, Apply<std::ceil>, kIdempotent);
  add("Round", 11, Apply<std::nearbyint>, kIdempotent);
  add("Exp", 1, Apply<std::exp>, kApproximate);
  add("Log", 1, Apply<std::log>, kApproximate);
  add("Sin", 7, Apply<std::sin>, kApproximate);
  add("Cos", 7, Apply<std::cos>, kApproximate);
  add("Tanh", 1, Apply<std::tanh>, kApproximate);
  add("Erf", 9, Apply<std::erf>, kApproximate);

  const OpDef like_input = {.traits = kTraits, .infer = InferLikeInput};
  ops.AddEach({{"Acos", 7},
               {"Acosh", 9},
               {"Asin", 7},
               {"Asinh", 9},
               {"Atan", 7},
               {"Atanh", 9},
               {"BitwiseNot", 18},
               {"Celu", 12},
               {"Clip"},
               {"Cosh", 9},
               {"Elu"},
               {"Expm1", 29},
               {"Gelu", 20},
               {"HardSigmoid"},
               {"HardSwish", 14},
               {"LeakyRelu"},
               {"Log1p", 29},
               {"Mish", 18},
               {"Relu"},
               {"Selu"},
               {"Shrink", 9},
               {"Sigmoid"},
               {"Sign", 9},
               {"Sinh", 9},
               {"Softplus"},
               {"Softsign"},
               {"Swish", 24},
               {"Tan", 7},
               {"ThresholdedRelu", 10}},
              like_input);
  ops.Add("Clip", {.since = 11, .inputs = {1, 3}, .traits = kTraits, .infer = InferLikeInput});
  ops.AddEach({{"IsNaN", 9}, {"IsInf", 10}}, {.traits = kTraits, .infer = InferPredicate});

  ops.Add("Dropout", {.outputs = {1, 2}, .traits = kRandom, .infer = InferDropout});
  ops.Add("Dropout", {.since = 12,
                      .inputs = {1, 3},
                      .outputs = {1, 2},
                      .traits = kRandom,
                      .infer = InferDropout,
                      .settings = {2}});
}

}  // namespace graphkiln::ops
