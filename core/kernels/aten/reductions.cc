#include <cmath>

#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

Axes AxesOf(const AtenCall& c, std::string_view tensor) { return c.reduced_axes("dim", c[tensor].rank()); }

Formula Reduction(std::string_view ops, Prim prim, Gives gives) {
  const auto expand = [prim](const AtenCall& c) {
    const Expr x =
        c.has("dtype") || IsInteger(c.result().dtype) ? Cast(c["self"], c.result().dtype) : c["self"];
    return Reduce(prim, x, AxesOf(c, "self"));
  };
  return {ops, "self dim keepdim dtype", expand, gives};
}

// Unlike other reductions, these take an empty list as no axes.
Formula Quantifier(std::string_view ops, Prim prim) {
  const auto expand = [prim](const AtenCall& c) {
    Require(!c.has("dim") || !c.integers("dim").empty());
    return Reduce(prim, Cast(c["self"], DType::kBool), AxesOf(c, "self"));
  };
  return {ops, "self dim keepdim", expand, Gives::kAnyStorable};
}

// Of half the distances from the mean, since a whole one could overflow. One pass would do for a norm, whose
// result is no more exact than its mean.
Expr SpreadOfHalves(const AtenCall& c, Prim prim) {
  const Axes axes = AxesOf(c, "self");
  return Reduce(prim, 0.5 * c["self"] - 0.5 * Mean(c["self"], axes), axes);
}

Expr BiasCorrection(const AtenCall& c) {
  const double correction = c.number("correction", 1);
  if (correction == 0) return c.builder().Number(1);
  const Expr count = c.builder().Size(CountOf(c["self"], AxesOf(c, "self")));
  return count / Maximum(count - correction, 0);
}

Expr Variance(const AtenCall& c) { return 4 * SpreadOfHalves(c, Prim::kVariance) * BiasCorrection(c); }
Expr Deviation(const AtenCall& c) {
  return 2 * SpreadOfHalves(c, Prim::kDeviation) * Sqrt(BiasCorrection(c));
}

Expr VectorNorm(const AtenCall& c) {
  const Expr x = c["self"];
  const double order = c.number("ord", 2);
  Require(!c.has("dtype") || c.result().dtype == DType::kF32);
  const Axes axes = AxesOf(c, "self");
  // PyTorch does not square a lone element, which could overflow.
  if (order == 2 && !CountOf(x, axes).Is(1)) return Sqrt(Sum(x * x, axes));
  Require(order == 1 || order == 2 || order == HUGE_VAL);
  return Reduce(order == HUGE_VAL ? Prim::kMax : Prim::kSum, Abs(x), axes);
}

Expr Softmax(const AtenCall& c) {
  const Expr powers = Exp(c["self"] - Reduce(Prim::kMax, c["self"], AxesOf(c, "self")));
  return powers * (1 / Sum(powers, AxesOf(c, "self")));
}

// Gives zeros for a row of -inf.
Expr SafeSoftmax(const AtenCall& c) {
  return Where(Equal(Reduce(Prim::kMax, c["self"], AxesOf(c, "self")), -HUGE_VAL), 0, Softmax(c));
}

// Logits are often transposed for their loss. If that tensor was, this gives what undoes it, since the pass
// `head_loss` expects classes last. It also gives the op's axes after that.
std::pair<std::function<Expr(const Expr&)>, Axes> Untransposing(const AtenCall& c, std::string_view name) {
  const Expr x = c[name];
  const Axes axes = AxesOf(c, name);
  const Node* turn = MadeBy(c.builder().graph(), x.value, Prim::kPermute);
  if (turn == nullptr || axes != Axes{1} || IntsOf(*turn, kAxes) != Axes{0, 2, 1})
    return {std::identity(), axes};
  return {[](const Expr& each) { return Transpose(each, 1, 2); }, {2}};
}

Expr LogSoftmax(const AtenCall& c) {
  const auto [turned, axes] = Untransposing(c, "self");
  const Expr shifted = turned(c["self"]) - Reduce(Prim::kMax, turned(c["self"]), axes);
  return turned(shifted - Log(Sum(Exp(shifted), axes)));
}

Expr LogSoftmaxBackward(const AtenCall& c) {
  const auto [turned, axes] = Untransposing(c, "output");
  const Expr gradient = turned(c["grad_output"]);
  return turned(gradient - Exp(turned(c["output"])) * Sum(gradient, axes));
}

}  // namespace

Formulas Reductions() {
  using C = const AtenCall&;
  constexpr std::string_view kOfVariance = "self dim correction keepdim";
  constexpr std::string_view kOfBackward = "grad_output output dim input_dtype";
  return {
      Reduction("sum sum.dim_IntList", Prim::kSum, Gives::kFloatsOrIntegers),
      Reduction("mean mean.dim", Prim::kMean, Gives::kFloats),
      Reduction("amax max", Prim::kMax, Gives::kAnyStorable),
      Reduction("amin min", Prim::kMin, Gives::kAnyStorable),
      Quantifier("any any.dim any.dims", Prim::kMax),
      Quantifier("all all.dim all.dims", Prim::kMin),
      {"linalg_vector_norm", "self ord dim keepdim dtype", VectorNorm},
      {"var.correction", kOfVariance, Variance},
      {"std.correction", kOfVariance, Deviation},
      {"var_mean.correction", kOfVariance,
       [](C c) { return Results{Variance(c), Mean(c["self"], AxesOf(c, "self"))}; }},
      {"_softmax", "self dim half_to_float", Softmax},
      {"_safe_softmax", "self dim", SafeSoftmax},
      {"_log_softmax", "self dim half_to_float", LogSoftmax},
      {"_softmax_backward_data", kOfBackward,
       [](C c) {
         const Expr mean = Sum(c["grad_output"] * c["output"], AxesOf(c, "output"));
         return c.builder().KeepWhole(c["output"] * (c["grad_output"] - mean));
       }},
      {"_log_softmax_backward_data", kOfBackward, LogSoftmaxBackward},
  };
}

}  // namespace graphkiln::kernels::formulas
