// Turns a run of reshaping ops into one, and a computed target shape into a literal one.
#include <algorithm>

#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

bool ArePlainReshapes(const Match& m) {
  return std::ranges::all_of(std::array{m.result(), m["inner"]}, [&](ValueId value) {
    return !HasEffects(m.traits(value)) && m.node(value).outputs.size() == 1 &&
           RegionsOf(m.node(value)).empty();
  });
}

bool CopiesNoDimension(const OpCall& reshape) {
  const std::optional<Dims> target = reshape.Elements(1);
  const auto is_not_zero = [](const Dim& dim) { return dim.IsAtLeast(1) || dim.Is(-1); };
  return reshape.Int("allowzero", 0) != 0 || (target && std::ranges::all_of(*target, is_not_zero));
}

ValueId ToShapeOfResult(Match& m, ValueId value) {
  const std::optional<Dims>& shape = m.type(m.result()).shape;
  return shape ? m.Reshape(value, *shape) : ValueId();
}

ValueId JoinReshapes(Match& m) {
  if (!ArePlainReshapes(m)) return {};
  const ValueId x = m["x"];
  // Past a copy, the view would come to share the source's memory.
  if (Has(m.traits(m.result()), kSetsShape) && Has(m.traits(m["inner"]), kView) && !m.type(x).strides)
    return m.EmitLike(m.result(), x);
  const OpCall outer = m.root();
  const bool pays =
      outer.Is("Reshape") ||
      (m.HasOneReader(m["inner"]) && (outer.Is("Squeeze") || outer.Is("Unsqueeze") || outer.Is("Flatten")));
  if (!pays) return {};
  if (const ValueId joined = ToShapeOfResult(m, x)) return joined;
  return outer.Is("Reshape") && CopiesNoDimension(outer) ? m.EmitLike(m.result(), x) : ValueId();
}

bool NeedsEqualShapes(const OpCall& call) {
  if (call.Is("SwiGLU") || call.Is("GeGLU")) return true;
  return call.opset() < 8 && (call.Is("Sum") || call.Is("Mean") || call.Is("Min") || call.Is("Max"));
}

ValueId ReshapeAroundElementwise(Match& m) {
  const ValueId inner = m["inner"];
  if (!m.HaveSameShape(m["x"], m.result()) || m.graph().op(m.node(m["f"]).op).def == nullptr) return {};
  ValueList inputs = m.node(m["f"]).inputs;
  for (ValueId& input : inputs) {
    if (input && input != inner && (m.rank(input) != 0 || NeedsEqualShapes(m.call("f")))) return {};
    if (input == inner) input = m["x"];
  }
  return m.EmitLike(m["f"], inputs);
}

// The rank rises on the indices, which are constants.
ValueId UnsqueezeIntoGather(Match& m) {
  const std::optional<int64_t> axis = AxisOf(m, m["picked"]);
  const std::optional<Numbers> axes = m.root().List("axes", 1);
  if (!axis || m.rank(m["index"]) != 0 || !axes || axes->size() != 1 ||
      AxisIn(m, m.result(), axes->front()) != axis)
    return {};
  return m.EmitLike(m["picked"], {m["x"], m.Reshape(m["index"], {1})});
}

constexpr auto kReshapeChains = std::to_array<Rewrite>({
    {"reshape_back", "@reshapes(inner=@reshapes(x))",
     [](Match& m) { return ArePlainReshapes(m) && m.HaveSameShape(m["x"], m.result()) ? m["x"] : ValueId(); },
     kKeepsQuantised},
    {"join_reshapes", "@reshapes(inner=@reshapes(x))", JoinReshapes, kTidies | kKeepsQuantised},
    {"literal_target", "Reshape(x, target)",
     [](Match& m) { return m.IsKnownAtLoad(m["target"]) ? ValueId() : ToShapeOfResult(m, m["x"]); },
     kTidies | kKeepsQuantised},
    {"reshape_around_elementwise", "@reshapes(f=@elementwise(inner=@reshapes(x)))", ReshapeAroundElementwise},
    {"unsqueeze_into_gather", "Unsqueeze(picked=Gather(x, #index))", UnsqueezeIntoGather},
});

}  // namespace

std::span<const Rewrite> ReshapeChains() { return kReshapeChains; }

}  // namespace graphkiln::rewrites
