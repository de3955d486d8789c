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
  constexpr std::array kOnTheWay = {Prim::kCopy, Prim::kSub, Prim::kAdd};
  for (int step = 0; step < 8 && std::ranges::count(kOnTheWay, ProducerOf(graph, value)) > 0; ++step)
    value = RootOf(graph, graph.node(graph.value(value).producer).inputs[0]);
  return ProducerOf(graph, value) == Prim::kProduct && IsWorthFusingAsHead(graph, x.shape());
}

// The loss, and the sum of the weights. Classes are the last axis of x. In a narrow float, PyTorch rounds its
// partial sums.
Results NegativeLogLikelihoodOf(const AtenCall& c, const Expr& x) {
  const Expr target = Reshape(c.tensor("target"), Dims(x.shape().begin(), x.shape().end() - 1));
  if (!ComesFromLargeHead(x)) {
    Require(x.rank() == 2 && x.dtype() == DType::kF32);
    RequireWorthOfKernel(c.builder().graph().Estimate(x.size(0)));
  }
  const Axes rows = AxesBetween(0, target.rank());
  Axes classes_first = rows;
  classes_first.insert(classes_first.begin(), target.rank());
  Dims by_class(x.rank(), 1);
  by_class[0] = x.shape().back();

  const Expr is_ignored = IsIgnored(c, target);
  const Expr chosen = Where(is_ignored, 0, target);
  const Expr weight = c.has("weight") ? Gather(Reshape(c["weight"], by_class), {chosen}) : Expr(1);
  const Expr losses = Where(is_ignored, 0, -Gather(Permute(x, classes_first), {chosen}) * weight);
  const int64_t reduction = c.integer("reduction", kMeanOfAll);
  if (reduction == kEach) return {losses, c.builder().Number(0)};
  const Expr total_weight = Sum(Where(is_ignored, 0, weight), rows);
  return {reduction == kMeanOfAll ? Sum(losses, rows) / total_weight : Sum(losses, rows), total_weight};
}

Expr NegativeLogLikelihoodBackwardOf(const AtenCall& c, const Dims& shape) {
  Dims column = shape;
  column.back() = 1;
  const Expr target = Reshape(c.tensor("target"), column);
  const int64_t reduction = c.integer("reduction", kMeanOfAll);
  Expr gradient = reduction == kEach ? -Reshape(c["grad_output"], column) : -c["grad_output"];
  if (reduction == kMeanOfAll) gradient = gradient / c["total_weight"];
  const Expr counted = Where(IsIgnored(c, target), -1, target);
  return Where(Equal(c.builder().Position(shape.back()), counted), gradient * c.Or("weight", 1), 0);
}

// Logits of [batch, class, position] reach the loss as images of one row. This gives them with classes last.
Expr SequencesIn(const AtenCall& c) {
  const Expr images = c["self"];
  Require(images.rank() == 4 && images.size(2).Is(1));
  const Expr sequences = Transpose(Reshape(images, {images.size(0), images.size(1), images.size(3)}), 1, 2);
  Require(ComesFromLargeHead(sequences), "it has no formula");
  return sequences;
}

Expr RowsIn(const AtenCall& c) {
  Require(c["self"].rank() == 2);
  return c["self"];
}

}  // namespace

Formulas Losses() {
  using C = const AtenCall&;
  constexpr std::string_view kOfNll = "self target weight reduction ignore_index";
  constexpr std::string_view kOfNllBackward =
      "grad_output self target weight reduction ignore_index total_weight";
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
      {"nll_loss_forward", kOfNll, [](C c) { return NegativeLogLikelihoodOf(c, RowsIn(c)); }},
      {"nll_loss_backward", kOfNllBackward,
       [](C c) { return NegativeLogLikelihoodBackwardOf(c, RowsIn(c).shape()); }},
      {"nll_loss2d_forward", kOfNll, [](C c) { return NegativeLogLikelihoodOf(c, SequencesIn(c)); }},
      {"nll_loss2d_backward", kOfNllBackward,
       [](C c) { return Transpose(NegativeLogLikelihoodBackwardOf(c, SequencesIn(c).shape()), 1, 2); }},
  };
}

}  // namespace graphkiln::kernels::formulas
