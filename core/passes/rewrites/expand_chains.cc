// Ops that make a tensor larger, where what reads it can do that by itself.
#include <algorithm>
#include <cmath>

#include "core/ops/inference.h"
#include "core/ops/slicing.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

bool IsShapeOfResult(const Match& m, const StatusOr<std::optional<Dims>>& shape) {
  return shape.ok() && *shape && m.type(m.result()).shape &&
         ProvablyEqual(**shape, *m.type(m.result()).shape);
}

ValueId JoinExpands(Match& m) {
  const std::optional<Dims>& shape = m.type(m.result()).shape;
  if (IsShapeOfResult(m, ops::Broadcast(m.type(m["x"]).shape, m.root().Elements(1))))
    return m.EmitLike(m.result(), m["x"]);
  const std::optional<Numbers> sizes = shape ? AsConstants(*shape) : std::nullopt;
  return sizes ? m.Emit("Expand", {m["x"], m.Ints(*sizes)}) : ValueId();
}

// What the value repeats, if an Expand or a ConstantOfShape gives it.
ValueId Unexpanded(Match& m, ValueId value) {
  if (m.IsFrom(value, "Expand")) return m.node(value).inputs[0];
  if (!m.IsFrom(value, "ConstantOfShape")) return {};
  const Tensor fill = AttributeOr(m.node(value).attributes, "value", MakeTensor<float>(DType::kF32, {}, {0}));
  return OnlyElementOf(fill) ? m.Constant({fill.dtype, {}, fill.bytes}) : ValueId();
}

ValueId BroadcastByReader(Match& m) {
  constexpr size_t kMostOperands = 8;
  if (m.root().input_count() > kMostOperands) return {};
  // Runtimes have other kernels for a single exponent, which round differently.
  for (size_t i = 0; i < (m.root().Is("Pow") ? 1 : m.root().input_count()); ++i) {
    ValueList inputs = m.node(m.result()).inputs;
    inputs[i] = Unexpanded(m, inputs[i]);
    if (std::ranges::count(inputs, ValueId()) > 0) continue;
    std::optional<Dims> shape = Dims();
    for (const ValueId input : inputs)
      shape = ops::Broadcast(shape, m.type(input).shape).value_or(std::nullopt);
    if (IsShapeOfResult(m, shape)) return m.EmitLike(m.result(), inputs);
  }
  return {};
}

// What the Pad that gives the value adds, if it only adds, and only +0.
std::optional<Numbers> ZeroPadsOf(Match& m, ValueId value) {
  const OpCall pad = m.call(value);
  const double fill = pad.has(2) ? pad.Real(2).value_or(1) : pad.Float("value", 0);
  const std::optional<Dims> pads = ops::PadsOf(pad).value_or(std::nullopt);
  const auto is_margin = [](const Dim& dim) { return dim.IsAtLeast(0) && dim.constant() < INT32_MAX; };
  if (pad.Text("mode", "constant") != "constant" || fill != 0 || std::signbit(fill) || !pads ||
      !std::ranges::all_of(*pads, is_margin))
    return std::nullopt;
  return AsConstants(*pads);
}

ValueId JoinPads(Match& m) {
  std::optional<Numbers> pads = ZeroPadsOf(m, m.result());
  const std::optional<Numbers> earlier = ZeroPadsOf(m, m["inner"]);
  if (!pads || !earlier || pads->size() != earlier->size()) return {};
  std::ranges::transform(*pads, *earlier, pads->begin(), std::plus());
  return m.opset() < 11 ? m.Emit("Pad", {m["x"]}, {{"pads", *pads}}) : m.Emit("Pad", {m["x"], m.Ints(*pads)});
}

ValueId PadIntoConv(Match& m) {
  const std::optional<Numbers> added = ZeroPadsOf(m, m["padded"]);
  const size_t rank = added ? added->size() / 2 : 0;
  if (rank < 3 || m.root().Text("auto_pad", "NOTSET") != "NOTSET") return {};
  Numbers pads = AttributeOr(m.root().attributes(), "pads", Numbers(2 * (rank - 2)));
  if (pads.size() != 2 * (rank - 2) || std::ranges::any_of(pads, [](int64_t pad) { return pad > INT32_MAX; }))
    return {};
  auto next = pads.begin();
  for (size_t i = 0; i < added->size(); ++i) {
    if (i % rank >= 2) {
      *next++ += (*added)[i];
    } else if ((*added)[i] != 0) {
      return {};
    }
  }
  ValueList inputs = m.node(m.result()).inputs;
  inputs[0] = m["x"];
  return m.EmitLike(m.result(), inputs, {{"pads", pads}});
}

constexpr auto kExpandChains = std::to_array<Rewrite>({
    {"join_expands", "Expand(Expand(x))", JoinExpands},
    {"broadcast_by_reader",
     "Add|Sub|Mul|Div|Pow|Where|And|Or|Xor|Equal|Less|Greater|LessOrEqual|GreaterOrEqual|Min|Max()",
     BroadcastByReader, kTidies, 8},
    {"join_pads", "Pad(inner=Pad(x))", JoinPads},
    {"pad_into_conv", "Conv(padded=Pad(x))", PadIntoConv, kRounds},
});

}  // namespace

std::span<const Rewrite> ExpandChains() { return kExpandChains; }

}  // namespace graphkiln::rewrites
