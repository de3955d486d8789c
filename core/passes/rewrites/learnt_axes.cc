#include "core/passes/rewrites/learnt_axes.h"

#include <algorithm>

#include "core/ops/permutation.h"
#include "core/passes/rewrites/parts.h"

namespace graphkiln::rewrites {
namespace {

// Follows an axis, counted from the end, back through what keeps its elements apart.
class AxisTracer {
 public:
  explicit AxisTracer(const Match& m) : m_(m) {}

  bool IsLearnt(ValueId value, int64_t axis) {
    if (!value || --steps_left_ < 0 || m_.dim(value, axis).constant() < 2) return false;
    if (m_.IsKnownAtLoad(value) || (axis == -1 && IsNormalisedElsewhere(value))) return true;
    if (!m_.graph().value(value).producer) return false;
    const OpCall call = m_.call(value);
    const ValueList& inputs = m_.node(value).inputs;
    const auto is_learnt = [&](ValueId input) { return IsLearnt(input, axis); };
    if (Has(m_.traits(value), kCostly) || call.Is("LayerNormalization")) return AreChannels(value, axis);
    if (call.Is("Add") || call.Is("Sub") || call.Is("Concat")) return std::ranges::all_of(inputs, is_learnt);
    if (call.Is("Mul") || call.Is("Div")) {
      if (m_.IsKnownAtLoad(inputs[1])) return is_learnt(inputs[0]);
      return call.Is("Mul") && m_.IsKnownAtLoad(inputs[0]) && is_learnt(inputs[1]);
    }
    if (call.Is("Relu") || call.Is("Gelu") || call.Is("Cast") || call.Is("Slice") || call.Is("Expand"))
      return is_learnt(inputs[0]);
    if (call.Is("Gather"))
      return axis == -1 && AxisOf(m_, value) != m_.rank(inputs[0]) - 1 && is_learnt(inputs[0]);
    if (call.Is("Transpose")) {
      const std::optional<Numbers> order = ops::PermutationOf(call);
      return order && std::ssize(*order) == m_.rank(value) &&
             IsLearnt(inputs[0], (*order)[m_.rank(value) + axis] - m_.rank(value));
    }
    return Has(m_.traits(value), kReshapes) && !inputs.empty() && IsLearntBeforeReshape(value, axis);
  }

 private:
  bool AreChannels(ValueId result, int64_t axis) {
    const OpCall layer = m_.call(result);
    const ValueId weight = m_.node(result).input(1);
    const ValueId bias = m_.node(result).input(2);
    if (!m_.IsKnownAtLoad(weight) || (bias && !IsLearnt(bias, -1))) return false;
    if (layer.Is("MatMul") || layer.Is("Gemm")) return axis == -1 && m_.rank(weight) == 2;
    if (layer.Is("Conv") || layer.Is("ConvTranspose")) return m_.rank(result) + axis == 1;
    return layer.Is("LayerNormalization") && axis == -1 && AxisOf(m_, result, -1) == m_.rank(result) - 1;
  }

  // This ends the search in a residual stream at the block before.
  bool IsNormalisedElsewhere(ValueId value) const {
    return std::ranges::any_of(m_.Readers(value, "LayerNormalization"),
                               [&](ValueId norm) { return AxisOf(m_, norm, -1) == m_.rank(value) - 1; });
  }

  bool IsLearntBeforeReshape(ValueId value, int64_t axis) {
    const ValueId input = m_.node(value).inputs[0];
    if (!input || !m_.type(input).shape) return false;
    const std::span<const Dim> before = *m_.type(input).shape;
    const std::span<const Dim> after = *m_.type(value).shape;
    const auto back = static_cast<size_t>(-axis);
    if (back <= before.size() && ProvablyEqual(before.last(back), after.last(back)))
      return IsLearnt(input, axis);
    const size_t front = after.size() - back + 1;
    return front <= before.size() && ProvablyEqual(before.first(front), after.first(front)) &&
           IsLearnt(input, static_cast<int64_t>(front) - 1 - std::ssize(before));
  }

  const Match& m_;
  int steps_left_ = 64;
};

}  // namespace

bool IsLearntAlong(const Match& m, ValueId value, int64_t axis) {
  return AxisTracer(m).IsLearnt(value, axis < 0 ? axis : axis - m.rank(value));
}

}  // namespace graphkiln::rewrites
