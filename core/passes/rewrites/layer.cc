#include "core/passes/rewrites/layer.h"

#include "core/passes/rewrites/parts.h"

namespace graphkiln::rewrites {

// Before opset 14, asking for more outputs is what selects training.
bool UsesStoredStatistics(const OpCall& batch_norm) {
  return batch_norm.output_count() == 1 && batch_norm.Int("training_mode", 0) == 0 &&
         batch_norm.Int("spatial", 1) == 1;
}

namespace {

bool ScalesSecondAxis(const OpCall& call) {
  return call.Is("InstanceNormalization") || (call.Is("BatchNormalization") && UsesStoredStatistics(call));
}

}  // namespace

std::optional<Layer> Layer::Of(Match& m, ValueId result) {
  if (!m.IsComputed(result)) return std::nullopt;
  const OpCall call = m.call(result);
  Layer layer(m, result);
  const ValueId weight = m.node(result).input(1);
  if (!m.IsKnownAtLoad(weight) || !IsWideFloat(m.type(weight).dtype) ||
      m.type(weight).dtype != m.type(result).dtype || call.output_count() != 1 ||
      (layer.bias() && !m.IsKnownAtLoad(layer.bias())))
    return std::nullopt;
  const int64_t rank = m.rank(weight);
  if ((call.Is("Conv") || call.Is("ConvTranspose")) && rank > 2) {
    layer.axes_after_ = rank - 2;
    layer.weight_axis_ = call.Is("Conv") ? 0 : 1;
    layer.groups_ = call.Is("Conv") ? 1 : call.Int("group", 1);
  } else if ((call.Is("Gemm") || call.Is("MatMul")) && rank == 2) {
    layer.weight_axis_ = call.Int("transB", 0) != 0 ? 0 : 1;
    layer.takes_bias_ = call.Is("Gemm") && call.Float("beta", 1) == 1;
  } else if ((call.Is("LayerNormalization") || call.Is("RMSNormalization")) && rank == 1 &&
             AxisOf(m, result, -1) == m.rank(result) - 1) {
    layer.takes_bias_ = call.Is("LayerNormalization");
  } else if (ScalesSecondAxis(call) && rank == 1 && m.rank(result) >= 2) {
    layer.axes_after_ = m.rank(result) - 2;
  } else {
    return std::nullopt;
  }
  const Dim channels = m.dim(weight, layer.weight_axis_) * layer.groups_;
  layer.channels_ = channels.constant().value_or(0);
  const bool is_whole = layer.channels_ > 0 && channels == m.dim(result, -1 - layer.axes_after_) &&
                        m.dim(weight, 0).ExactDiv(layer.groups_).known();
  return is_whole ? std::optional(layer) : std::nullopt;
}

ValueId Layer::PerChannel(ValueId constant) const {
  if (IsScalarBeside(*m_, constant, result_)) return m_->Reshape(constant, {});
  const bool fits = m_->rank(constant) <= m_->rank(result_) &&
                    m_->dim(constant, -1 - axes_after_).Is(channels_) &&
                    Product(*m_->type(constant).shape).Is(channels_);
  return fits ? m_->Reshape(constant, {channels_}) : ValueId();
}

ValueId Layer::ScaledWeight(std::string_view op, ValueId factor) const {
  Match& m = *m_;
  if (!factor || m.rank(factor) == 0) return m.Emit(op, {weight(), factor});
  const Dims& shape = *m.type(weight()).shape;
  if (groups_ == 1) {
    Dims column(shape.size() - weight_axis_, 1);
    column[0] = channels_;
    return m.Emit(op, {weight(), m.Reshape(factor, column)});
  }
  const Dims by_group = {groups_, shape[0].ExactDiv(groups_), shape[1], Product(std::span(shape).subspan(2))};
  return m.Reshape(m.Emit(op, {m.Reshape(weight(), by_group), m.Reshape(factor, {groups_, 1, shape[1], 1})}),
                   shape);
}

ValueId Layer::With(ValueId weight, ValueId bias) const {
  if (!m_->IsKnownAtLoad(weight) || (bias ? !m_->IsKnownAtLoad(bias) : static_cast<bool>(this->bias())))
    return {};
  ValueList inputs = m_->node(result_).inputs;
  inputs.resize(std::max<size_t>(inputs.size(), 3));
  inputs[1] = weight;
  inputs[2] = bias;
  return m_->EmitLike(result_, inputs);
}

}  // namespace graphkiln::rewrites
