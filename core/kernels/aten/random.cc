// Random masks. Each call draws one seed from PyTorch's generator, and each element of its mask is a function
// of that seed and its own place. So any thread can make any part of a mask, and the backward pass can make
// it again.
#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

// Each element is true with that probability.
Expr RandomMask(const AtenCall& c, double probability) {
  Require(0 < probability && probability < 1);
  const Expr places = Reshape(c.builder().Position(Product(c.shape())), c.shape());
  const int64_t threshold = std::min(std::llround(probability * kBernoulliRange), kBernoulliRange - 1LL);
  return Apply(Prim::kBernoulli, {c.builder().Seed(), places, c.builder().Integer(threshold)});
}

Results Dropout(const AtenCall& c) {
  Require(c.flag("train", true));
  const double kept = 1 - c.number("p", 0);
  const Expr mask = RandomMask(c, kept);
  return {c["input"] * mask * (1 / kept), mask};
}

}  // namespace

Formulas Random() {
  constexpr bool kDraws = true;
  return {
      {"native_dropout", "input p train", Dropout, Gives::kFloatsOrBools, kDraws},
      {"bernoulli.p", "self p", [](const AtenCall& c) { return RandomMask(c, c.number("p", 0)); },
       Gives::kFloatsOrBools, kDraws},
  };
}

}  // namespace graphkiln::kernels::formulas
