// Norms and activations that exporters spell out. A norm gets a gain of 1 here, and layer_folding its real
// one.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/passes/rewrites/learnt_axes.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

// The fused ops compute in float32, and runtimes have them for these two types.
bool HasFusedOps(const Match& m) {
  return m.type(m["x"]).dtype == DType::kF32 || m.type(m["x"]).dtype == DType::kF16;
}

// The first of the axes that a ReduceMean takes away, if those are all from there on and it keeps the rank.
std::optional<int64_t> FirstReducedAxis(const Match& m, ValueId mean) {
  const OpCall call = m.call(mean);
  Numbers axes = call.List("axes", 1).value_or(Numbers());
  for (int64_t& axis : axes) axis = AxisIn(m, m["x"], axis).value_or(-1);
  std::ranges::sort(axes);
  Numbers last(axes.size());
  std::iota(last.begin(), last.end(), m.rank(m["x"]) - std::ssize(axes));
  return !axes.empty() && axes == last && axes[0] >= 0 && call.Int("keepdims", 1) != 0
             ? std::optional(axes[0])
             : std::nullopt;
}

struct Norm {
  int64_t axis = 0;
  double epsilon = 0;
};

std::optional<Norm> NormOf(const Match& m) {
  const std::optional<int64_t> axis = FirstReducedAxis(m, m["variance"]);
  const std::optional<double> epsilon = m.Real(m["epsilon"]);
  if (!axis || !(epsilon > 0) || !IsScalarBeside(m, m["epsilon"], m["x"]) || !HasFusedOps(m) ||
      (m["mean"] && FirstReducedAxis(m, m["mean"]) != axis))
    return std::nullopt;
  return Norm{*axis, *epsilon};
}

ValueId NormOverLastAxes(Match& m, std::string_view op) {
  const std::optional<Norm> norm = NormOf(m);
  if (!norm) return {};
  const std::span<const Dim> shape = std::span(*m.type(m["x"]).shape).subspan(norm->axis);
  const std::optional<int64_t> count = Product(shape).constant();
  if (count < 1) return {};
  const ValueId gain =
      m.Reshape(Filled(m, m.type(m["x"]).dtype, *count, 1), Dims(shape.begin(), shape.end()));
  return m.Emit(op, {m["x"], gain}, {{"axis", norm->axis - m.rank(m["x"])}, {"epsilon", norm->epsilon}});
}

// Some versions of ONNX Runtime take the variance as E[x²] - E[x]², which cancels where the mean is far
// larger than the spread.
ValueId LayerNorm(Match& m) {
  const std::optional<Norm> norm = NormOf(m);
  const bool is_safe =
      norm && (m.is_unguarded() || IsLearntAlong(m, m["x"], -1) || IsLearntAlong(m, m["x"], norm->axis));
  return is_safe ? NormOverLastAxes(m, "LayerNormalization") : ValueId();
}

ValueId InstanceNorm(Match& m) {
  const std::optional<Norm> norm = NormOf(m);
  const std::optional<int64_t> channels = m.dim(m["x"], 1).constant();
  // Over a last axis of known length it is a layer norm, which runtimes find and run faster.
  if (!norm || norm->axis != 2 || channels < 1 || (m.rank(m["x"]) == 3 && m.dim(m["x"], 2).constant()))
    return {};
  const DType dtype = m.type(m["x"]).dtype;
  // In 16 bits, ONNX Runtime crashes on an empty image.
  const Dim places = Product(std::span(*m.type(m["x"]).shape).subspan(2));
  if (dtype == DType::kF16 && !m.graph().IsPositive(places) && !m.is_unguarded()) return {};
  return m.Emit("InstanceNormalization",
                {m["x"], Filled(m, dtype, *channels, 1), Filled(m, dtype, *channels, 0)},
                {{"epsilon", norm->epsilon}});
}

ValueId Activation(Match& m, std::string_view op, Attributes attributes = {}) {
  return HasFusedOps(m) ? m.Emit(op, {m["x"]}, std::move(attributes)) : ValueId();
}

ValueId HardSwish(Match& m) {
  constexpr double kSlack = 1e-7;
  const OpCall gate = m.call("gate");
  const bool is_standard =
      std::abs(gate.Float("alpha", 0) - 1.0 / 6) < kSlack && gate.Float("beta", 0.5) == 0.5;
  return is_standard ? Activation(m, "HardSwish") : ValueId();
}

constexpr std::string_view kStandardised =
    "square := Pow(d, 2); square := Mul(d, d);"
    "Div(d=Sub(x, mean=ReduceMean(x)), Sqrt(Add(variance=ReduceMean(square), epsilon)))";

constexpr auto kFusions = std::to_array<Rewrite>({
    {"instance_norm", kStandardised, InstanceNorm, kRounds},
    {"layer_norm", kStandardised, LayerNorm, kRounds, 17},
    {"rms_norm",
     "square := Pow(x, 2); square := Mul(x, x); Div(x, Sqrt(Add(variance=ReduceMean(square), epsilon)))",
     [](Match& m) { return NormOverLastAxes(m, "RMSNormalization"); }, kRounds, 23},
    {"gelu",
     "gate := Add(Erf(Div(x, ~1.41421356237)), 1); gate := Add(Erf(Mul(x, ~0.70710678119)), 1);"
     "Mul(Mul(x, gate), 0.5); Mul(Mul(x, 0.5), gate); Mul(x, Mul(gate, 0.5))",
     [](Match& m) { return Activation(m, "Gelu"); }, kRounds, 20},
    {"gelu_tanh",
     "u := Mul(Add(x, Mul(Pow(x, 3), ~0.044715)), ~0.7978845608);"
     "u := Mul(Add(x, Mul(Mul(Mul(x, x), x), ~0.044715)), ~0.7978845608);"
     "u := Mul(Mul(x, ~0.7978845608), Add(Mul(Mul(x, ~0.044715), x), 1));"
     "gate := Add(Tanh(u), 1); Mul(Mul(x, gate), 0.5); Mul(Mul(x, 0.5), gate); Mul(x, Mul(gate, 0.5))",
     [](Match& m) { return Activation(m, "Gelu", {{"approximate", "tanh"}}); }, kRounds, 20},
    {"hard_sigmoid", "Div(Clip(Add(x, 3), 0, 6), 6); Mul(Clip(Add(x, 3), 0, 6), ~0.16666666667)",
     [](Match& m) { return Activation(m, "HardSigmoid", {{"alpha", double{1.0F / 6}}, {"beta", 0.5}}); },
     kRounds},
    {"hard_swish", "Mul(x, gate=HardSigmoid(x))", HardSwish, kRounds, 14},
    {"hard_swish_of_clip",
     "Div(Mul(x, Clip(Add(x, 3), 0, 6)), 6); Mul(Mul(x, Clip(Add(x, 3), 0, 6)), ~0.16666666667)",
     [](Match& m) { return Activation(m, "HardSwish"); }, kRounds, 14},
});

}  // namespace

std::span<const Rewrite> Fusions() { return kFusions; }

}  // namespace graphkiln::rewrites
