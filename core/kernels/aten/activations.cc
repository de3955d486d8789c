#include <numbers>

#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
constexpr double kRootOfTwoByPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

bool UsesTanh(const AtenCall& c) {
  const std::string form = c.text("approximate", "none");
  Require(form == "none" || form == "tanh");
  return form == "tanh";
}

// Twice the share of x that GELU lets through, less 1.
Expr GeluCurve(const AtenCall& c) {
  const Expr x = c["self"];
  return UsesTanh(c) ? Tanh(kRootOfTwoByPi * (x + kGeluCubic * (x * x * x)))
                     : Apply(Prim::kErf, {x * kRootOfHalf});
}

Expr GeluBackward(const AtenCall& c) {
  const Expr x = c["self"];
  const Expr curve = GeluCurve(c);
  const Expr slope = UsesTanh(c) ? (1 - curve * curve) * (kRootOfTwoByPi / 2 * (1 + 3 * kGeluCubic * (x * x)))
                                 : Exp(x * x * -0.5) * (kRootOfTwoByPi / 2);
  return c["grad_output"] * (0.5 * (1 + curve) + x * slope);
}

Expr SiluBackward(const AtenCall& c) {
  const Expr gate = Sigmoid(c["self"]);
  return c["grad_output"] * gate * (1 + c["self"] * (1 - gate));
}

Expr Relu6Of3More(const Expr& x) { return Minimum(Maximum(x + 3, 0), 6); }

Expr HardswishBackward(const AtenCall& c) {
  const Expr x = c["self"];
  const Expr gradient = c["grad_output"];
  return Where(x <= -3, 0, Where(3 <= x, gradient, gradient * (x * (1.0 / 3) + 0.5)));
}

Expr Softplus(const AtenCall& c) {
  const Expr scaled = c["self"] * c.Or("beta", 1);
  return Where(c.Or("threshold", 20) < scaled, c["self"], Log1p(Exp(scaled)) / c.Or("beta", 1));
}

Expr SoftplusBackward(const AtenCall& c) {
  const Expr scaled = c["self"] * c["beta"];
  const Expr power = Exp(scaled);
  return Where(c["threshold"] < scaled, c["grad_output"], c["grad_output"] * power / (power + 1));
}

Expr Elu(const AtenCall& c) {
  const Expr x = c["self"];
  const Expr scale = c.Or("scale", 1);
  return Where(x < 0, Apply(Prim::kExpm1, {x * c.Or("input_scale", 1)}) * (c.Or("alpha", 1) * scale),
               x * scale);
}

Expr EluBackward(const AtenCall& c) {
  const Expr x = c["self_or_result"];
  const Expr depth = c["alpha"] * c["scale"];
  const Expr slope = c.flag("is_result") ? x + depth : depth * Exp(x * c["input_scale"]);
  return Where(0 < x, c["grad_output"] * c["scale"], c["grad_output"] * c["input_scale"] * slope);
}

}  // namespace

Formulas Activations() {
  using C = const AtenCall&;
  return {
      {"relu", "self", [](C c) { return Maximum(c["self"], 0); }},
      {"threshold_backward", "grad_output self threshold",
       [](C c) { return Where(c["self"] <= c["threshold"], 0, c["grad_output"]); }},
      {"leaky_relu", "self negative_slope",
       [](C c) { return Where(0 < c["self"], c["self"], c["self"] * c.Or("negative_slope", 0.01)); }},
      {"leaky_relu_backward", "grad_output self negative_slope self_is_result",
       [](C c) {
         Require(!c.flag("self_is_result") || c.number("negative_slope", 0) >= 0);
         return Where(0 < c["self"], c["grad_output"], c["grad_output"] * c["negative_slope"]);
       }},
      {"hardtanh", "self min_val max_val",
       [](C c) { return Minimum(Maximum(c["self"], c.Or("min_val", -1)), c.Or("max_val", 1)); }},
      {"hardtanh_backward", "grad_output self min_val max_val",
       [](C c) {
         return Where((c["min_val"] < c["self"]) * (c["self"] < c["max_val"]), c["grad_output"], 0);
       }},
      {"hardsigmoid", "self", [](C c) { return Relu6Of3More(c["self"]) / 6; }},
      {"hardsigmoid_backward", "grad_output self",
       [](C c) { return Where(Abs(c["self"]) < 3, c["grad_output"] * (1.0 / 6), 0); }},
      {"hardswish", "self", [](C c) { return c["self"] * Relu6Of3More(c["self"]) / 6; }},
      {"hardswish_backward", "grad_output self", HardswishBackward},
      {"sigmoid", "self", [](C c) { return Sigmoid(c["self"]); }},
      {"sigmoid_backward", "grad_output output",
       [](C c) { return c["grad_output"] * (1 - c["output"]) * c["output"]; }},
      {"tanh_backward", "grad_output output",
       [](C c) { return c["grad_output"] * (1 - c["output"] * c["output"]); }},
      {"silu", "self", [](C c) { return c["self"] * Sigmoid(c["self"]); }},
      {"silu_backward", "grad_output self", SiluBackward},
      {"gelu", "self approximate", [](C c) { return c["self"] * 0.5 * (1 + GeluCurve(c)); }},
      {"gelu_backward", "grad_output self approximate", GeluBackward},
      {"softplus", "self beta threshold", Softplus},
      {"softplus_backward", "grad_output self beta threshold", SoftplusBackward},
      {"elu", "self alpha scale input_scale", Elu},
      {"elu_backward", "grad_output alpha scale input_scale is_result self_or_result", EluBackward},
      {"native_dropout_backward", "grad_output mask scale",
       [](C c) { return c["grad_output"] * c["mask"] * c["scale"]; }},
  };
}

}  // namespace graphkiln::kernels::formulas
