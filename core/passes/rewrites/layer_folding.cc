// Folds what scales or shifts a layer's result into its weights. The new weights are load-stage ops, so the
// server never sees their values.
#include <algorithm>
#include <cmath>

#include "core/ops/inference.h"
#include "core/passes/rewrites/layer.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

// With k = gain / sqrt(variance + epsilon), the weight becomes w * k and the bias (b - mean) * k + shift.
ValueId FoldBatchNorm(Match& m) {
  const std::optional<Layer> layer = Layer::Of(m, m["y"]);
  const double epsilon = m.root().Float("epsilon", double{1e-5F});
  if (!layer || !layer->takes_bias() || !layer->has_channels_second() || !UsesStoredStatistics(m.root()) ||
      !(epsilon > 0))
    return {};
  const Type per_channel = {m.type(m["y"]).dtype, Dims{layer->channels()}};
  for (const char* name : {"gain", "shift", "mean", "variance"}) {
    if (m.type(m[name]) != per_channel) return {};
  }
  const ValueId deviation =
      m.Emit("Sqrt", {m.Emit("Add", {m["variance"], m.Scalar(per_channel.dtype, epsilon)})});
  const ValueId factor = m.Emit("Div", {m["gain"], deviation});
  const ValueId weight = layer->ScaledWeight("Mul", factor);
  const ValueId centred =
      layer->bias() ? m.Emit("Sub", {layer->bias(), m["mean"]}) : m.Emit("Neg", {m["mean"]});
  const ValueId bias = m.Emit("Add", {m.Emit("Mul", {centred, factor}), m["shift"]});
  return bias ? layer->With(weight, bias) : ValueId();
}

// A factor such as 0 or 1e30 is there for its effect on a sum, and not on each of its terms.
bool IsOrdinaryFactor(Match& m, ValueId factor, ValueId scaled) {
  if (const std::optional<double> number = m.Real(factor)) return std::abs(std::log2(std::abs(*number))) < 20;
  return m.IsFrom(scaled, "Mul") && m.facts().FillOf(factor) != Fill::kZeros;  // A divisor may hold a 0.
}

// Builds a value times or over a constant, by scaling the weights that it comes from.
class Scaler {
 public:
  Scaler(Match& m, ValueId factor) : m_(m), op_(m.root().Is("Mul") ? "Mul" : "Div"), factor_(factor) {}

  ValueId Scaled(ValueId value) {
    if (!m_.IsComputed(value) || !m_.HasOneReader(value) || --nodes_left_ < 0) return {};
    const ValueList inputs = m_.node(value).inputs;
    if (const std::optional<Layer> layer = Layer::Of(m_, value)) {
      const ValueId factor = layer->PerChannel(factor_);
      const ValueId weight = layer->ScaledWeight(op_, factor);
      return layer->With(weight, m_.Emit(op_, {layer->bias(), factor}));
    }
    if (m_.IsFrom(value, "Add")) {
      const size_t side = m_.IsKnownAtLoad(inputs[0]) ? 0 : 1;
      if (!m_.IsKnownAtLoad(inputs[side]) || !m_.HaveSameShape(inputs[1 - side], value)) return {};
      const ValueId scaled = Scaled(inputs[1 - side]);
      return scaled ? m_.Emit("Add", {scaled, m_.Emit(op_, {inputs[side], factor_})}) : ValueId();
    }
    if (m_.rank(factor_) != 0) return {};
    if (m_.IsFrom(value, "MatMul")) {
      if (const ValueId left = Scaled(inputs[0])) return m_.Emit("MatMul", {left, inputs[1]});
      return m_.Emit("MatMul", {inputs[0], Scaled(inputs[1])});
    }
    const bool only_moves =
        Has(m_.traits(value), kReshapes) || m_.IsFrom(value, "Transpose") || m_.IsFrom(value, "Slice");
    return only_moves && m_.graph().op(m_.node(value).op).def != nullptr
               ? m_.EmitLike(value, Scaled(inputs[0]))
               : ValueId();
  }

 private:
  Match& m_;
  std::string_view op_;
  ValueId factor_;
  int nodes_left_ = 16;
};

ValueId FoldScale(Match& m) {
  const ValueId k = m["k"];
  if (!IsWideFloat(m.type(k).dtype) || !IsOrdinaryFactor(m, k, m.result()) || !m.IsComputed(m["y"]) ||
      !m.HasOneReader(m["y"]) || !ops::Absorbs(m.type(m["y"]).shape, m.type(k).shape))
    return {};
  return Scaler(m, IsScalarBeside(m, k, m["y"]) ? m.Reshape(k, {}) : k).Scaled(m["y"]);
}

ValueId FoldScaleBefore(Match& m) {
  const std::optional<Layer> layer = Layer::Of(m, m.result());
  // A product before the factor may be a GELU, which runtimes fuse only if they find it whole.
  if (!layer || !IsScalarBeside(m, m["k"], m["x"]) || !IsOrdinaryFactor(m, m["k"], m["scaled"]) ||
      m.IsFrom(m["x"], "Mul"))
    return {};
  ValueList inputs = m.node(m.result()).inputs;
  inputs[0] = m["x"];
  inputs[1] = layer->ScaledWeight(m.IsFrom(m["scaled"], "Mul") ? "Mul" : "Div", m.Reshape(m["k"], {}));
  return m.IsKnownAtLoad(inputs[1]) ? m.EmitLike(m.result(), inputs) : ValueId();
}

ValueId FoldBias(Match& m) {
  const std::optional<Layer> layer = Layer::Of(m, m["y"]);
  if (!layer || !layer->takes_bias()) return {};
  const std::string_view op = m.root().Is("Add") ? "Add" : "Sub";
  const ValueId offset = layer->PerChannel(m["k"]);
  const ValueId before =
      layer->bias() ? layer->bias() : Filled(m, m.type(m["y"]).dtype, layer->channels(), 0);
  const ValueId bias = m.Emit(op, {before, offset});
  return bias ? layer->With(layer->weight(), bias) : ValueId();
}

ValueId MatMulToGemm(Match& m) {
  const bool fits = m.rank(m["a"]) == 2 && m.rank(m["b"]) == 2 && IsWideFloat(m.type(m["y"]).dtype) &&
                    ops::Absorbs(m.type(m["y"]).shape, m.type(m["c"]).shape);
  return fits ? m.Emit("Gemm", {m["a"], m["b"], m["c"]}) : ValueId();
}

// MatMul takes the leading axes as they are.
ValueId GemmBetweenReshapes(Match& m) {
  const OpCall product = m.call("y");
  const std::optional<Dims>& shape = m.type(m.result()).shape;
  const ValueId bias = m["bias"];
  if (!shape || shape->size() < 3 || m.rank(m["rows"]) != 2 || m.rank(m["w"]) != 2 ||
      (bias && m.rank(bias) > 1) || product.Int("transA", 0) != 0 || product.Float("alpha", 1) != 1 ||
      product.Float("beta", 1) != 1)
    return {};
  const ValueId weight = product.Int("transB", 0) != 0 ? m.Transpose(m["w"], {1, 0}) : m["w"];
  Dims rows = *shape;
  if (!weight || !ProvablyEqual(std::exchange(rows.back(), m.dim(weight, 0)), m.dim(weight, 1)) ||
      m.dim(weight, 1).Is(0))
    return {};
  const ValueId unbiased = m.Emit("MatMul", {m.Reshape(m["x"], rows), weight});
  return bias ? m.Emit("Add", {unbiased, bias}) : unbiased;
}

constexpr auto kLayerFolding = std::to_array<Rewrite>({
    {"batchnorm_into_layer", "BatchNormalization(y, #gain, #shift, #mean, #variance)", FoldBatchNorm,
     kRounds},
    {"scale_into_layer", "Mul|Div(y, #k)", FoldScale, kRounds},
    {"scale_before_layer", "Conv|ConvTranspose|Gemm|MatMul(scaled=Mul|Div(x, #k))", FoldScaleBefore, kRounds},
    {"bias_into_layer", "Add|Sub(y, #k)", FoldBias, kRounds},
    {"matmul_to_gemm", "Add(y=MatMul(a, b), #c)", MatMulToGemm, kRounds},
    {"gemm_between_reshapes", "Reshape(y=Gemm|MatMul(rows=Reshape|Flatten(x), #w, bias?))",
     GemmBetweenReshapes, kRounds | kTidies},
});

}  // namespace

std::span<const Rewrite> LayerFolding() { return kLayerFolding; }

}  // namespace graphkiln::rewrites
