#include <cmath>
#include <limits>

#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

Formula Unary(std::string_view ops, Prim prim, Gives gives = Gives::kFloats) {
  return {ops, "self", [prim](const AtenCall& c) { return Apply(prim, {c["self"]}); }, gives};
}

// PyTorch converts most operands to the result's type before it computes. That shows in more than the last
// bit where a difference cancels, an exponent becomes whole, or a tiny number becomes true.
Expr Converted(const AtenCall& c, const Expr& x) {
  const DType dtype = c.result().dtype;
  if (!IsNarrowFloat(dtype) && dtype != DType::kBool) return x;
  return x.number ? c.builder().Number(*OnlyElementOf(MakeTensor<double>(dtype, {}, {*x.number})))
                  : Cast(x, dtype);
}

// The first operand, and the second times alpha. On a GPU, PyTorch does not narrow a number for these.
Formula Additive(std::string_view ops, std::string_view first, Prim prim, std::string_view second) {
  const auto expand = [first, prim, second](const AtenCall& c) {
    const auto operand = [&](std::string_view name) {
      const bool stays_wide =
          c.is_number(name) && IsNarrowFloat(c.result().dtype) && c.target().device() != "cpu";
      return stays_wide ? c[name] : Converted(c, c[name]);
    };
    return Apply(prim, {operand(first), operand(second) * c.Or("alpha", 1)});
  };
  return {ops, "self other alpha", expand, Gives::kFloatsOrIntegers};
}

// PyTorch keeps a scalar exponent in double precision. For a negative base, all depends on whether it is
// whole and whether it is odd.
bool SurvivesRounding(double exponent) {
  if (!(std::abs(exponent) <= std::numeric_limits<float>::max())) return !std::isfinite(exponent);
  const double rounded = static_cast<float>(exponent);
  return rounded == exponent || rounded != std::trunc(rounded);
}

// These exponents are special cases in PyTorch too, and sqrt differs from pow at -0 and -inf.
Expr Power(const AtenCall& c) {
  const Expr x = Converted(c, c["self"]);
  const Expr exponent = Converted(c, c["exponent"]);
  Require(ProducerOf(c.builder().graph(), c["exponent"].value) != Prim::kSize &&
              SurvivesRounding(exponent.number.value_or(1)),
          "an exponent that float32 may not hold");
  if (exponent.number == 1) return x;
  if (exponent.number == 2) return x * x;
  if (exponent.number == 3) return x * x * x;
  if (exponent.number == 0.5) return Sqrt(x);
  if (exponent.number == -0.5) return 1 / Sqrt(x);
  if (exponent.number == -1) return 1 / x;
  if (exponent.number == -2) return 1 / (x * x);
  return Apply(Prim::kPow, {x, exponent});
}

Expr Clamp(const AtenCall& c) {
  const Expr raised = c.has("min") ? Maximum(c["self"], c["min"]) : c["self"];
  return c.has("max") ? Minimum(raised, c["max"]) : raised;
}

// From the nearer end, as PyTorch does, so that both ends are exact.
Expr Lerp(const AtenCall& c) {
  const Expr weight = c["weight"];
  const Expr span = c["end"] - c["self"];
  // Arithmetic on a number alone would be a kernel of its own.
  if (weight.number && std::abs(*weight.number) <= 1) {
    const auto rounded = static_cast<float>(*weight.number);
    return std::abs(rounded) < 0.5 ? c["self"] + weight * span : c["end"] + (rounded - 1) * span;
  }
  return Where(Abs(weight) < 0.5, c["self"] + weight * span, c["end"] + (weight - 1) * span);
}

// Only a cast takes floats to integers.
Expr CastSource(const AtenCall& c, std::string_view name) {
  return !c.is_number(name) && IsStorable(c.dtype(name)) ? c.tensor(name) : c[name];
}

// With fractions, or in a narrow float, the elements depend on how PyTorch's loop is vectorised.
Expr Range(const AtenCall& c) {
  const DType dtype = c.result().dtype == DType::kF32 ? DType::kI64 : c.result().dtype;
  Require(c.shape().size() == 1 && IsInteger(dtype) && c.dtype("end") == DType::kI64);
  RequireWorthOfKernel(c.builder().graph().Estimate(c.shape()[0]));
  Expr range = c.builder().Position(c.shape()[0]);
  if (c.has("step")) range = range * c.WholeNumber("step", dtype);
  return c.has("start") ? range + c.WholeNumber("start", dtype) : range;
}

Formula Filled(std::string_view ops, std::string_view signature, double fallback) {
  return {ops, signature,
          [fallback](const AtenCall& c) { return Converted(c, c.Or("fill_value", fallback)); },
          Gives::kAnyStorable};
}

}  // namespace

Formulas Arithmetic() {
  using C = const AtenCall&;
  constexpr Gives kOrIntegers = Gives::kFloatsOrIntegers;
  constexpr Gives kStorable = Gives::kAnyStorable;
  constexpr std::string_view kLike = "self dtype layout device pin_memory memory_format";
  constexpr std::string_view kNew = "self size dtype layout device pin_memory";
  return {
      Additive("add.Tensor add.Scalar", "self", Prim::kAdd, "other"),
      Additive("sub.Tensor sub.Scalar", "self", Prim::kSub, "other"),
      Additive("rsub.Tensor rsub.Scalar", "other", Prim::kSub, "self"),
      {"mul.Tensor mul.Scalar", "self other", [](C c) { return c["self"] * c["other"]; }, kStorable},
      {"div.Tensor div.Scalar", "self other", [](C c) { return c["self"] / c["other"]; }},
      {"addcmul", "self tensor1 tensor2 value",
       [](C c) { return c["self"] + c.Or("value", 1) * c["tensor1"] * c["tensor2"]; }},
      {"addcdiv", "self tensor1 tensor2 value",
       [](C c) { return c["self"] + c.Or("value", 1) * c["tensor1"] / c["tensor2"]; }},
      {"prims::fma", "a b c", [](C c) { return c["a"] * c["b"] + c["c"]; }},
      {"maximum", "self other", [](C c) { return Maximum(c["self"], c["other"]); }, kStorable},
      {"minimum", "self other", [](C c) { return Minimum(c["self"], c["other"]); }, kStorable},
      {"clamp clamp.Tensor clamp_min", "self min max", Clamp, kOrIntegers},
      {"clamp_max", "self max", Clamp, kOrIntegers},
      {"lerp.Scalar lerp.Tensor", "self end weight", Lerp},
      {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "self exponent", Power},
      {"reciprocal", "self", [](C c) { return 1 / c["self"]; }},
      {"rsqrt", "self", [](C c) { return 1 / Sqrt(c["self"]); }},
      {"sign sgn", "self", [](C c) { return Sign(c["self"]); }, kOrIntegers},
      Unary("neg", Prim::kNeg, kOrIntegers),
      Unary("abs", Prim::kAbs, kOrIntegers),
      Unary("sqrt", Prim::kSqrt),
      Unary("exp", Prim::kExp),
      Unary("expm1", Prim::kExpm1),
      Unary("log", Prim::kLog),
      Unary("log1p", Prim::kLog1p),
      Unary("tanh", Prim::kTanh),
      Unary("erf", Prim::kErf),
      Unary("sin", Prim::kSin),
      Unary("cos", Prim::kCos),

      {"where.self", "condition self other", [](C c) { return Where(c["condition"], c["self"], c["other"]); },
       kStorable},
      {"masked_fill.Scalar masked_fill.Tensor", "self mask value",
       [](C c) { return Where(c["mask"], Converted(c, c["value"]), c["self"]); }, kStorable},

      {"_to_copy", "self dtype layout device pin_memory non_blocking memory_format",
       [](C c) { return CastSource(c, "self"); }, kStorable},
      {"prims::convert_element_type", "a dtype", [](C c) { return CastSource(c, "a"); }, kStorable},
      {"scalar_tensor", "s dtype layout device pin_memory", [](C c) { return Converted(c, c["s"]); },
       kStorable},
      {"arange", "end dtype layout device pin_memory", Range, kOrIntegers},
      {"arange.start arange.start_step", "start end step dtype layout device pin_memory", Range, kOrIntegers},
      Filled("zeros", "size dtype layout device pin_memory", 0),
      Filled("ones", "size dtype layout device pin_memory", 1),
      Filled("full", "size fill_value dtype layout device pin_memory", 0),
      Filled("new_zeros", kNew, 0),
      Filled("new_ones", kNew, 1),
      Filled("new_full", "self size fill_value dtype layout device pin_memory", 0),
      {"fill.Scalar fill.Tensor", "self value", [](C c) { return Converted(c, c["value"]); }, kStorable},
      {"copy", "self src non_blocking", [](C c) { return Broadcast(CastSource(c, "src"), c.shape()); },
       kStorable},
      Filled("zeros_like zero", kLike, 0),
      Filled("ones_like", kLike, 1),
      Filled("full_like", "self fill_value dtype layout device pin_memory memory_format", 0),
  };
}

}  // namespace graphkiln::kernels::formulas
