#include <cmath>
#include <limits>

#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

Formula Unary(std::string_view ops, Prim prim) {
  return {ops, "self", [prim](const AtenCall& c) { return Apply(prim, {c["self"]}); }};
}

// PyTorch converts most operands to the result's type before it computes. That shows in more than the last
// bit where a difference cancels, an exponent becomes whole, or a tiny number becomes true.
Expr Converted(const AtenCall& c, const Expr& x) {
  const DType dtype = c.result().dtype;
  if (dtype != DType::kBF16 && dtype != DType::kBool) return x;
  return x.number ? c.builder().Number(*OnlyElementOf(MakeTensor<double>(dtype, {}, {*x.number})))
                  : Cast(x, dtype);
}

// The first operand, and the second times alpha.
Formula Additive(std::string_view ops, std::string_view first, Prim prim, std::string_view second) {
  const auto expand = [first, prim, second](const AtenCall& c) {
    return Apply(prim, {Converted(c, c[first]), Converted(c, c[second]) * c.Or("alpha", 1)});
  };
  return {ops, "self other alpha", expand};
}

// PyTorch compares in the promoted type, in which a number or a tensor of rank 0 has no say.
Formula Comparison(std::string_view ops, Expr (*compare)(const Expr&, const Expr&)) {
  const auto expand = [compare](const AtenCall& c) {
    const Expr a = c["self"];
    const Expr b = c["other"];
    const auto is_number = [&](const Expr& x) {
      return KindOf(ProducerOf(c.builder().graph(), x.value)) == Kind::kLeaf;
    };
    const auto say = [&](const Expr& x) { return is_number(x) ? 0 : 1 + static_cast<int>(x.rank() > 0); };
    const auto is_narrow = [&](const Expr& x, const Expr& other) {
      return x.dtype() == DType::kBF16 && say(x) > say(other);
    };
    Require(IsFloat(a.dtype()) || IsFloat(b.dtype()) || a.dtype() == b.dtype());
    const DType common = is_narrow(a, b) || is_narrow(b, a) ? DType::kBF16 : DType::kF32;
    return common == DType::kBF16 ? compare(Cast(a, common), Cast(b, common)) : compare(a, b);
  };
  return {ops, "self other", expand, Gives::kFloatsOrBools};
}

Formula Logical(std::string_view ops, Prim prim) {
  const auto expand = [prim](const AtenCall& c) {
    Require(c.result().dtype == DType::kBool);
    return Apply(prim, {Cast(c["self"], DType::kBool), Cast(c["other"], DType::kBool)});
  };
  return {ops, "self other", expand, Gives::kFloatsOrBools};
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
  return Where(Abs(weight) < 0.5, c["self"] + weight * span, c["end"] + (weight - 1) * span);
}

Formula Filled(std::string_view ops, std::string_view signature, double fallback) {
  return {ops, signature,
          [fallback](const AtenCall& c) { return Converted(c, c.Or("fill_value", fallback)); },
          Gives::kFloatsOrBools};
}

}  // namespace

Formulas Arithmetic() {
  using C = const AtenCall&;
  constexpr Gives kOrBools = Gives::kFloatsOrBools;
  constexpr std::string_view kLike = "self dtype layout device pin_memory memory_format";
  constexpr std::string_view kNew = "self size dtype layout device pin_memory";
  return {
      Additive("add.Tensor add.Scalar", "self", Prim::kAdd, "other"),
      Additive("sub.Tensor sub.Scalar", "self", Prim::kSub, "other"),
      Additive("rsub.Tensor rsub.Scalar", "other", Prim::kSub, "self"),
      {"mul.Tensor mul.Scalar", "self other", [](C c) { return c["self"] * c["other"]; }},
      {"div.Tensor div.Scalar", "self other", [](C c) { return c["self"] / c["other"]; }},
      {"addcmul", "self tensor1 tensor2 value",
       [](C c) { return c["self"] + c.Or("value", 1) * c["tensor1"] * c["tensor2"]; }},
      {"addcdiv", "self tensor1 tensor2 value",
       [](C c) { return c["self"] + c.Or("value", 1) * c["tensor1"] / c["tensor2"]; }},
      {"maximum", "self other", [](C c) { return Maximum(c["self"], c["other"]); }},
      {"minimum", "self other", [](C c) { return Minimum(c["self"], c["other"]); }},
      {"clamp clamp.Tensor clamp_min", "self min max", Clamp},
      {"clamp_max", "self max", Clamp},
      {"lerp.Scalar lerp.Tensor", "self end weight", Lerp},
      {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "self exponent", Power},
      {"reciprocal", "self", [](C c) { return 1 / c["self"]; }},
      {"rsqrt", "self", [](C c) { return 1 / Sqrt(c["self"]); }},
      {"sign sgn", "self", [](C c) { return Sign(c["self"]); }},
      Unary("neg", Prim::kNeg),
      Unary("abs", Prim::kAbs),
      Unary("sqrt", Prim::kSqrt),
      Unary("exp", Prim::kExp),
      Unary("expm1", Prim::kExpm1),
      Unary("log", Prim::kLog),
      Unary("log1p", Prim::kLog1p),
      Unary("tanh", Prim::kTanh),
      Unary("erf", Prim::kErf),
      Unary("sin", Prim::kSin),
      Unary("cos", Prim::kCos),

      Comparison("lt.Tensor lt.Scalar", [](const Expr& a, const Expr& b) { return a < b; }),
      Comparison("le.Tensor le.Scalar", [](const Expr& a, const Expr& b) { return a <= b; }),
      Comparison("gt.Tensor gt.Scalar", [](const Expr& a, const Expr& b) { return b < a; }),
      Comparison("ge.Tensor ge.Scalar", [](const Expr& a, const Expr& b) { return b <= a; }),
      Comparison("eq.Tensor eq.Scalar", Equal),
      Comparison("ne.Tensor ne.Scalar", [](const Expr& a, const Expr& b) { return Equal(Equal(a, b), 0); }),
      Logical("logical_and bitwise_and.Tensor", Prim::kMinimum),
      Logical("logical_or bitwise_or.Tensor", Prim::kMaximum),
      {"logical_not bitwise_not", "self", [](C c) { return Equal(c["self"], 0); }, kOrBools},
      {"isnan", "self", [](C c) { return Equal(Equal(c["self"], c["self"]), 0); }, kOrBools},
      {"where.self", "condition self other", [](C c) { return Where(c["condition"], c["self"], c["other"]); },
       kOrBools},
      {"masked_fill.Scalar masked_fill.Tensor", "self mask value",
       [](C c) { return Where(c["mask"], Converted(c, c["value"]), c["self"]); }, kOrBools},

      {"_to_copy", "self dtype layout device pin_memory non_blocking memory_format",
       [](C c) { return c["self"]; }, kOrBools},
      {"prims::convert_element_type", "a dtype", [](C c) { return c["a"]; }, kOrBools},
      {"scalar_tensor", "s dtype layout device pin_memory", [](C c) { return Converted(c, c["s"]); },
       kOrBools},
      Filled("zeros", "size dtype layout device pin_memory", 0),
      Filled("ones", "size dtype layout device pin_memory", 1),
      Filled("full", "size fill_value dtype layout device pin_memory", 0),
      Filled("new_zeros", kNew, 0),
      Filled("new_ones", kNew, 1),
      Filled("new_full", "self size fill_value dtype layout device pin_memory", 0),
      {"fill.Scalar fill.Tensor", "self value", [](C c) { return Converted(c, c["value"]); }, kOrBools},
      {"copy", "self src non_blocking", [](C c) { return Broadcast(c["src"], c.shape()); }, kOrBools},
      Filled("zeros_like", kLike, 0),
      Filled("ones_like", kLike, 1),
      Filled("full_like", "self fill_value dtype layout device pin_memory memory_format", 0),
  };
}

}  // namespace graphkiln::kernels::formulas
