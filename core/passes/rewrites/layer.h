// A node whose weights are known at load, and can take a factor and an offset for each channel of its result.
#pragma once

#include <optional>

#include "core/passes/rewriting/match.h"

namespace graphkiln::rewrites {

bool UsesStoredStatistics(const OpCall& batch_norm);

class Layer {
 public:
  // Conv, ConvTranspose, Gemm, MatMul and the norms, in float32 or float64.
  static std::optional<Layer> Of(Match& m, ValueId result);

  int64_t channels() const { return channels_; }
  // Whether the channels are the result's second axis.
  bool has_channels_second() const { return axes_after_ == m_->rank(result_) - 2; }
  bool takes_bias() const { return takes_bias_; }
  ValueId bias() const { return m_->node(result_).input(2); }

  // A constant that broadcasts against the result, as a scalar or as one number for each channel. "None" if
  // it varies along another axis, or raises the rank.
  ValueId PerChannel(ValueId constant) const;

  // `op` is Mul or Div, and `factor` comes from PerChannel.
  ValueId ScaledWeight(std::string_view op, ValueId factor) const;
  ValueId weight() const { return m_->node(result_).inputs[1]; }

  // The node once more, with these. "None" for no bias.
  ValueId With(ValueId weight, ValueId bias) const;

 private:
  Layer(Match& m, ValueId result) : m_(&m), result_(result) {}

  Match* m_;
  ValueId result_;
  int64_t channels_ = 0;
  int64_t axes_after_ = 0;   // Of the result, after the channels.
  int64_t weight_axis_ = 0;  // That has the channels, or those of one group.
  int64_t groups_ = 1;
  bool takes_bias_ = true;
};

}  // namespace graphkiln::rewrites
