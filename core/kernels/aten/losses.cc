#include "core/kernels/aten/formula.h"
#include "core/kernels/ir/indexing.h"

namespace graphkiln::kernels::formulas {
namespace {

// As ATen numbers them.
constexpr int64_t kEach = 0;
constexpr int64_t kMeanOfAll = 1;
constexpr int64_t kUsualIgnoredClass = -100;

Expr Total(const AtenCall& c, const Expr& losses) {
  const int64_t reduction = c.integer("reduction", kMeanOfAll);
  if (reduction == kEach) return losses;
  return Reduce(reduction == kMeanOfAll ? Prim::kMean : Prim::kSum, losses, AxesBetween(0, losses.rank()));
}

Expr Share(const AtenCall& c, const Expr& slopes) {
  const Expr gradient = slopes * c["grad_output"];
  if (c.integer("reduction", kMeanOfAll) != kMeanOfAll) return gradient;
  return gradient / c.builder().Size(Product(c["self"].shape()));
}

Expr Miss(const AtenCall& c) { return c["self"] - c["target"]; }
Expr CappedMiss(const AtenCall& c, const Expr& cap) { return Minimum(Maximum(Miss(c), -cap), cap); }

Expr Huber(const AtenCall& c, const Expr& bend) {
  const Expr distance = Abs(Miss(c));
  return Where(distance < bend, 0.5 * distance * distance, bend * (distance - 0.5 * bend));
}

Expr Beta(const AtenCall& c) {
  Require(c.number("beta", 1) > 0);
  return c.Or("beta", 1);
}

Expr CrossEntropyWithLogits(const AtenCall& c) {
  const Expr x = c["self"];
  Expr log_sigmoid = Minimum(x, 0) - Log1p(Exp(-Abs(x)));
  if (c.has("pos_weight")) log_sigmoid = log_sigmoid * ((c["pos_weight"] - 1) * c["target"] + 1);
  return Total(c, ((1 - c["target"]) * x - log_sigmoid) * c.Or("weight", 1));
}

Expr IsIgnored(const AtenCall& c, const Expr& target) {
  Require(target.dtype() == DType::kI64);
  return Equal(target, c.builder().Integer(c.integer("ignore_index", kUsualIgnoredClass)));
}

// Whether the pass `head_loss` may want these log-probabilities. It looks for a gather.
bool ComesFromLargeHead(const Expr& x) {
  const Graph& graph = x.builder->graph();
  ValueId value = RootOf(graph, x.value);
  for (int step = 0; step < 8 && (MadeBy(graph, value, Prim::kCopy) || MadeBy(graph, value, Prim::kSub));
       ++step)
    value = RootOf(graph, graph.node(graph.value(value).producer).inputs[0]);
  return ProducerOf(graph, value) == Prim::kProduct && IsWorthFusingAsHead(graph, x.shape());
}

// The loss, and the sum of the weights. In a narrow float, PyTorch rounds its partial sums.
Results NegativeLogLikelihood(const AtenCall& c) {
  const Expr x = c["self"];
  const Expr target = c.tensor("target");
  Require(x.rank() == 2 && target.rank() == 1);
  if (!ComesFromLargeHead(x)) {
    Require(x.dtype() == DType::kF32);
    RequireWorthOfKernel(c.builder().graph().Estimate(x.size(0)));
  }
  const Expr is_ignored = IsIgnored(c, target);
  const Expr chosen = Where(is_ignored, 0, target);
  const Expr weight = c.has("weight") ? Gather(Reshape(c["weight"], {x.size(1), 1}), {chosen}) : Expr(1);
  const Expr losses = Where(is_ignored, 0, -Gather(Transpose(x, 0, 1), {chosen}) * weight);
  const int64_t reduction = c.integer("reduction", kMeanOfAll);
  if (reduction == kEach) return {losses, c.builder().Number(0)};
  const Expr total_weight = Sum(Where(is_ignored, 0, weight), {0});
  return {reduction == kMeanOfAll ? Sum(losses, {0}) / total_weight : Sum(losses, {0}), total_weight};
}

Expr NegativeLogLikelihoodBackward(const AtenCall& c) {
  const Dims& shape = c.shape();
  Require(shape.size() == 2);
  const Dims column = {shape[0], 1};
  const Expr target = Reshape(c.tensor("target"), column);
  const int64_t reduction = c.integer("reduction", kMeanOfAll);
  Expr gradient = reduction == kEach ? -Reshape(c["grad_output"], column) : -c["grad_output"];
  if (reduction == kMeanOfAll) gradient = gradient / c["total_weight"];
  const Expr counted = Where(IsIgnored(c, target), -1, target);
  return Where(Equal(c.builder().Position(shape[1]), counted), gradient * c.Or("weight", 1), 0);
}

}  // namespace

Formulas Losses() {
  using C = const AtenCall&;
  return {
      {"mse_loss", "self target reduction", [](C c) { return Total(c, Miss(c) * Miss(c)); }},
      {"mse_loss_backward", "grad_output self target reduction", [](C c) { return Share(c, 2 * Miss(c)); }},
      {"huber_loss", "self target reduction delta", [](C c) { return Total(c, Huber(c, c.Or("delta", 1))); }},
      {"huber_loss_backward", "grad_output self target reduction delta",
       [](C c) { return Share(c, CappedMiss(c, c["delta"])); }},
      {"smooth_l1_loss", "self target reduction beta",
       [](C c) { return Total(c, Huber(c, Beta(c)) / Beta(c)); }},
      {"smooth_l1_loss_backward", "grad_output self target reduction beta",
       [](C c) { return Share(c, CappedMiss(c, Beta(c)) / Beta(c)); }},
      {"binary_cross_entropy_with_logits", "self target weight pos_weight reduction", CrossEntropyWithLogits},
      {"nll_loss_forward", "self target weight reduction ignore_index", NegativeLogLikelihood},
      {"nll_loss_backward", "grad_output self target weight reduction ignore_index total_weight",
       NegativeLogLikelihoodBackward},
  };
}

}  // namespace graphkiln::kernels::formulas
