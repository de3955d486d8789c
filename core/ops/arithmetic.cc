// Arithmetic on broadcast inputs.
#include <algorithm>
#include <cmath>
#include <functional>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// NaN wins.
template <typename Before>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    return std::isnan(b) || Before()(b, a) ? b : a;
  }
};

// Has the dividend's sign.
struct Remainder {
  int64_t operator()(int64_t a, int64_t b) const { return a % b; }
  template <typename T>
  T operator()(T a, T b) const {
    return std::fmod(a, b);
  }
};

// Has the divisor's sign.
struct Modulo {
  template <typename T>
  T operator()(T a, T b) const {
    const T remainder = Remainder()(a, b);
    if (remainder == 0) return static_cast<T>(std::copysign(0.0, b));
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
  }
};

template <typename Divide>
std::optional<Tensor> EvaluateDivision(const OpCall& call) {
  if (IsIntegral(call.type(0).dtype)) {
    const Numbers dividends = BroadcastElements<int64_t>(call, 0);
    const Numbers divisors = BroadcastElements<int64_t>(call, 1);
    for (size_t i = 0; i < divisors.size(); ++i) {
      const bool overflows = divisors[i] == -1 && dividends[i] == std::numeric_limits<int64_t>::min();
      if (divisors[i] == 0 || overflows) return std::nullopt;
    }
  }
  return EvaluateBroadcast<Divide>(call);
}

std::optional<Tensor> EvaluateMod(const OpCall& call) {
  return call.Int("fmod", 0) != 0 ? EvaluateDivision<Remainder>(call) : EvaluateDivision<Modulo>(call);
}

// Runtimes take an integer's power through a double, so only results that it holds exactly are certain.
std::optional<Tensor> EvaluatePow(const OpCall& call) {
  std::vector<double> powers = BroadcastElements<double>(call, 0);  // The exponent may be of a wider type.
  std::ranges::transform(powers, BroadcastElements<double>(call, 1), powers.begin(),
                         [](double base, double exponent) { return std::pow(base, exponent); });
  const double limit = std::min(0x1p53, std::ldexp(1, BitWidth(call.result().dtype) - 1));
  const auto is_certain = [&](double power) { return std::abs(power) < limit && power == std::trunc(power); };
  if (IsNotFloat(call) && !std::ranges::all_of(powers, is_certain)) return std::nullopt;
  return ResultFromElements(call, powers);
}

std::optional<Tensor> EvaluateMean(const OpCall& call) {
  const std::optional<Tensor> sum = EvaluateBroadcast<Wrapping<std::plus<>>>(call);
  if (!sum || IsNotFloat(call)) return std::nullopt;
  std::vector<double> means = ReadElements<double>(*sum);
  for (double& mean : means) mean /= static_cast<double>(call.input_count());
  return ResultFromElements(call, means);
}

struct Leak {
  template <typename T>
  T operator()(T x, T slope) const {
    return x < 0 ? static_cast<T>(Wrapping<std::multiplies<>>()(x, slope)) : x;
  }
};

template <typename Operation>
std::optional<Tensor> EvaluateBitwise(const OpCall& call) {
  if (IsFloat(call.type(0).dtype)) return std::nullopt;
  Numbers bits = BroadcastElements<int64_t>(call, 0);
  std::ranges::transform(bits, BroadcastElements<int64_t>(call, 1), bits.begin(), Operation());
  return ResultFromElements(call, bits);
}

template <typename Operation>
Status InferWithElements(OpCall& call) {
  GK_RETURN_IF_ERROR(InferBroadcast(call));
  if (call.result().dtype != DType::kBool) {
    call.result().elements =
        CombineElements(call, [](const Dim& a, const Dim& b) { return Operation()(a, b); });
  }
  return OkStatus();
}

// Div truncates, which is rounding down only where nothing is negative.
struct DivideSizes {
  Dim operator()(const Dim& a, const Dim& b) const {
    return a.IsAtLeast(0) && b.constant() > 0 ? a.FloorDiv(*b.constant()) : a.ExactDiv(b);
  }
};

struct RemainderOfSizes {
  Dim operator()(const Dim& a, const Dim& b) const { return a - DivideSizes()(a, b) * b; }
};

struct LesserSize {
  Dim operator()(const Dim& a, const Dim& b) const {
    if ((b - a).IsAtLeast(0)) return a;
    if ((a - b).IsAtLeast(0)) return b;
    return a.IsAtLeast(0) && b.IsAtLeast(0) ? Dim::Min(a, b) : Dim();
  }
};

struct GreaterSize {
  Dim operator()(const Dim& a, const Dim& b) const { return a + b - LesserSize()(a, b); }
};

Status InferPow(OpCall& call) {
  GK_ASSIGN_OR_RETURN(call.result().shape, BroadcastInputs(call));
  return InferDTypeOfInput(call);
}

}  // namespace

void AddArithmeticOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kElementwise;
  const auto add = [&](std::string_view name, Arity inputs, decltype(OpDef::infer) infer,
                       decltype(OpDef::evaluate) evaluate, Traits laws = 0) {
    ops.Add(name, {.inputs = inputs, .traits = kTraits | laws, .infer = infer, .evaluate = evaluate});
  };
  add("Add", {2}, InferWithElements<std::plus<>>, EvaluateBroadcast<Wrapping<std::plus<>>>,
      kCommutative | kZeroIsNeutral);
  add("Sub", {2}, InferWithElements<std::minus<>>, EvaluateBroadcast<Wrapping<std::minus<>>>, kZeroIsNeutral);
  add("Mul", {2}, InferWithElements<std::multiplies<>>, EvaluateBroadcast<Wrapping<std::multiplies<>>>,
      kCommutative | kOneIsNeutral);
  add("Div", {2}, InferWithElements<DivideSizes>, EvaluateDivision<std::divides<>>, kOneIsNeutral);
  add("Sum", {1, kMany}, InferBroadcast, EvaluateBroadcast<Wrapping<std::plus<>>>);
  add("Min", {1, kMany}, InferWithElements<LesserSize>, EvaluateBroadcast<Extreme<std::less<>>>);
  add("Max", {1, kMany}, InferWithElements<GreaterSize>, EvaluateBroadcast<Extreme<std::greater<>>>);
  add("Mean", {1, kMany}, InferBroadcast, EvaluateMean, kApproximate);
  add("PRelu", {2}, InferBroadcast, EvaluateBroadcast<Leak>);
  ops.Add("Pow", {.inputs = {2},
                  .traits = kTraits | kApproximate,
                  .infer = InferPow,
                  .evaluate = EvaluatePow,
                  .may_decline = IsNotFloat});
  const auto add_binary = [&](std::string_view name, int since, decltype(OpDef::evaluate) evaluate,
                              decltype(OpDef::infer) infer = InferBroadcast) {
    ops.Add(name, {.since = since, .inputs = {2}, .traits = kTraits, .infer = infer, .evaluate = evaluate});
  };
  add_binary("Mod", 10, EvaluateMod, InferWithElements<RemainderOfSizes>);
  add_binary("BitwiseAnd", 18, EvaluateBitwise<std::bit_and<>>);
  add_binary("BitwiseOr", 18, EvaluateBitwise<std::bit_or<>>);
  add_binary("BitwiseXor", 18, EvaluateBitwise<std::bit_xor<>>);
  add_binary("BitShift", 11, nullptr);
  add_binary("SwiGLU", 28, nullptr);
  add_binary("GeGLU", 29, nullptr);
}

}  // namespace graphkiln::ops
