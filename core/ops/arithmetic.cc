// Arithmetic on broadcast inputs.
#include <algorithm>
#include <cmath>
#include <functional>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// Integers wrap, as they do in every runtime.
template <typename Operation>
struct Wrapping {
  uint64_t operator()(int64_t a, int64_t b) const {
    return Operation()(static_cast<uint64_t>(a), static_cast<uint64_t>(b));
  }
  template <typename T>
  T operator()(T a, T b) const {
    return Operation()(a, b);
  }
};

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

std::optional<Tensor> EvaluatePow(const OpCall& call) {
  if (!IsFloat(call.type(0).dtype)) return std::nullopt;
  std::vector<double> powers = BroadcastElements<double>(call, 0);  // The exponent may be of a wider type.
  std::ranges::transform(powers, BroadcastElements<double>(call, 1), powers.begin(),
                         [](double base, double exponent) { return std::pow(base, exponent); });
  return ResultFromElements(call, powers);
}

template <typename Operation>
Status InferWithElements(OpCall& call) {
  GK_RETURN_IF_ERROR(InferBroadcast(call));
  if (call.result().dtype == DType::kI64) {
    call.result().elements =
        CombineElements(call, [](const Dim& a, const Dim& b) { return Operation()(a, b); });
  }
  return OkStatus();
}

// Div truncates, which is rounding down only where nothing is negative.
struct DivideSizes {
  Dim operator()(const Dim& a, const Dim& b) const {
    return a.IsAtLeast(0) && b.constant() > 0 ? a.FloorDiv(*b.constant()) : Dim();
  }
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
  add("Min", {1, kMany}, InferBroadcast, EvaluateBroadcast<Extreme<std::less<>>>);
  add("Max", {1, kMany}, InferBroadcast, EvaluateBroadcast<Extreme<std::greater<>>>);
  add("Mean", {1, kMany}, InferBroadcast, nullptr);
  add("PRelu", {2}, InferBroadcast, nullptr);
  ops.Add("Mod",
          {.since = 10, .inputs = {2}, .traits = kTraits, .infer = InferBroadcast, .evaluate = EvaluateMod});
  ops.Add("Pow",
          {.inputs = {2}, .traits = kTraits | kApproximate, .infer = InferPow, .evaluate = EvaluatePow});
  ops.AddEach({{"BitShift", 11}, {"BitwiseAnd", 18}, {"BitwiseOr", 18}, {"BitwiseXor", 18}},
              {.inputs = {2}, .traits = kTraits, .infer = InferBroadcast});
}

}  // namespace graphkiln::ops
