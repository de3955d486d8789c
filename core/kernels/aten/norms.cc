#include <cmath>
#include <limits>

#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

// An input, seen so that its statistics are over some axes and its weight is shared along others.
class Normed {
 public:
  Normed(const AtenCall& call, const Dims& shape, Axes over, Axes shared)
      : c_(call), x_(Reshape(call["input"], shape)), over_(std::move(over)), shared_(std::move(shared)) {}

  Expr mean() const { return Mean(x_, over_); }
  Expr deviation() const { return Reduce(Prim::kDeviation, x_, over_); }
  Expr variance() const { return deviation() * deviation(); }
  Expr count() const { return c_.builder().Size(CountOf(x_, over_)); }
  Expr statistic(std::string_view name) const { return Reshape(c_[name], Without(over_)); }
  Expr RstdOf(const Expr& variance) const { return 1 / Sqrt(variance + c_["eps"]); }

  Results Forward() const {
    // PyTorch's batch norm holds the variance in double precision.
    const Expr rstd = Where(variance() < HUGE_VAL, RstdOf(variance()), 1 / deviation());
    return {Apply(mean(), rstd), mean(), rstd};
  }

  Expr Apply(const Expr& mean, const Expr& rstd) const {
    const Expr scaled = over_ == shared_ ? (x_ - mean) * (rstd * weight()) : (x_ - mean) * rstd * weight();
    return c_.has("bias") ? scaled + Reshape(c_["bias"], Without(shared_)) : scaled;
  }

  // The gradients of the input, the weight and the bias. Fixed statistics do not depend on the input.
  Results Backward(const Expr& mean, const Expr& rstd, bool are_fixed = false) const {
    const Expr gradient = Reshape(c_["grad_out"], x_.shape());
    const Expr normal = (x_ - mean) * rstd;
    const Expr of_weight = Sum(gradient * normal, shared_);
    const Expr of_bias = Sum(gradient, shared_);
    if (are_fixed) return {gradient * (rstd * weight()), of_weight, of_bias};
    if (over_ == shared_) {
      c_.builder().ForgetArithmetic();
      const Expr centred = gradient - of_bias / count() - (x_ - mean) * (rstd * of_weight / count());
      return {centred * (rstd * weight()), of_weight, of_bias};
    }
    const Expr weighted = gradient * weight();
    return {(weighted - Mean(weighted, over_) - normal * Mean(weighted * normal, over_)) * rstd, of_weight,
            of_bias};
  }

  // These two take no mean away. Only a GPU's traces have them whole.
  Results ForwardByRms() const {
    const Expr rstd = 1 / Sqrt(Mean(x_ * x_, over_) + c_.Or("eps", std::numeric_limits<float>::epsilon()));
    return {x_ * rstd * weight(), rstd};
  }
  Results BackwardByRms() const {
    const Expr normal = x_ * statistic("rstd");
    const Expr weighted = c_["grad_out"] * weight();
    return {(weighted - normal * Mean(weighted * normal, over_)) * statistic("rstd"),
            Sum(c_["grad_out"] * normal, shared_)};
  }

 private:
  Dims Without(const Axes& axes) const {
    Dims shape = x_.shape();
    for (const int64_t axis : axes) shape[axis] = 1;
    return shape;
  }
  Expr weight() const { return c_.has("weight") ? Reshape(c_["weight"], Without(shared_)) : Expr(1); }

  const AtenCall& c_;
  Expr x_;
  Axes over_;
  Axes shared_;
};

Normed ByLayer(const AtenCall& c) {
  const int64_t rank = c["input"].rank();
  const int64_t first = rank - c.length("normalized_shape");
  return {c, c["input"].shape(), AxesBetween(first, rank), AxesBetween(0, first)};
}

Normed ByBatch(const AtenCall& c) {
  Axes axes = AxesBetween(2, c["input"].rank());
  axes.insert(axes.begin(), 0);
  return {c, c["input"].shape(), axes, axes};
}

Normed ByGroup(const AtenCall& c) {
  Dims shape = c["input"].shape();
  const int64_t groups = c.integer("group", 0);
  Require(shape.size() >= 2 && groups > 0);
  shape[1] = shape[1].ExactDiv(groups);
  shape.insert(shape.begin() + 1, groups);
  Axes shared = AxesBetween(3, std::ssize(shape));
  shared.insert(shared.begin(), 0);
  return {c, shape, AxesBetween(2, std::ssize(shape)), shared};
}

Results TrainingBatchNorm(const AtenCall& c) {
  Require(c.flag("training"));
  const Normed normed = ByBatch(c);
  Results results = normed.Forward();
  if (!c.has("running_mean")) return results;
  const auto updated = [&](std::string_view name, const Expr& latest) {
    return c["momentum"] * latest + (1 - c["momentum"]) * normed.statistic(name);
  };
  results.push_back(updated("running_mean", normed.mean()));
  results.push_back(updated("running_var", normed.variance() * (normed.count() / (normed.count() - 1))));
  return results;
}

Results FixedBatchNorm(const AtenCall& c) {
  const Normed normed = ByBatch(c);
  const Expr mean = normed.statistic("running_mean");
  const Expr rstd = normed.RstdOf(normed.statistic("running_var"));
  // It also gives these two, except on the CPU.
  const Expr empty = c.builder().Number(0);
  return {normed.Apply(mean, rstd), Product(c.shape(1)).Is(0) ? empty : mean,
          Product(c.shape(2)).Is(0) ? empty : rstd};
}

Results BatchNormBackward(const AtenCall& c) {
  const Normed normed = ByBatch(c);
  if (c.flag("train")) return normed.Backward(normed.statistic("save_mean"), normed.statistic("save_invstd"));
  return normed.Backward(normed.statistic("running_mean"), normed.RstdOf(normed.statistic("running_var")),
                         true);
}

Results FromSavedStatistics(const Normed& normed) {
  return normed.Backward(normed.statistic("mean"), normed.statistic("rstd"));
}

}  // namespace

Formulas Norms() {
  using C = const AtenCall&;
  return {
      {"native_layer_norm", "input normalized_shape weight bias eps",
       [](C c) { return ByLayer(c).Forward(); }},
      {"native_layer_norm_backward", "grad_out input normalized_shape mean rstd weight bias output_mask",
       [](C c) { return FromSavedStatistics(ByLayer(c)); }},
      {"_fused_rms_norm", "input normalized_shape weight eps", [](C c) { return ByLayer(c).ForwardByRms(); }},
      {"_fused_rms_norm_backward", "grad_out input normalized_shape rstd weight output_mask",
       [](C c) { return ByLayer(c).BackwardByRms(); }},
      {"native_group_norm", "input weight bias N C HxW group eps", [](C c) { return ByGroup(c).Forward(); }},
      {"native_group_norm_backward", "grad_out input mean rstd weight N C HxW group output_mask",
       [](C c) { return FromSavedStatistics(ByGroup(c)); }},
      {"_native_batch_norm_legit_functional",
       "input weight bias running_mean running_var training momentum eps", TrainingBatchNorm},
      {"_native_batch_norm_legit.no_stats", "input weight bias training momentum eps", TrainingBatchNorm},
      {"_native_batch_norm_legit_no_training", "input weight bias running_mean running_var momentum eps",
       FixedBatchNorm},
      {"native_batch_norm_backward",
       "grad_out input weight running_mean running_var save_mean save_invstd train eps output_mask",
       BatchNormBackward},
  };
}

}  // namespace graphkiln::kernels::formulas
