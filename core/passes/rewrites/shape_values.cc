// Exporters ask for a size wherever they need it. Inference knows which of those sizes are equal, so each can
// come from the first place that has it.
#include <algorithm>

#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

// The root's elements, if each is known and some are symbolic.
const Dims* SymbolicSizes(const Match& m) {
  const Type& type = m.type(m.result());
  const bool are_known = type.elements && std::ranges::all_of(*type.elements, &Dim::known);
  return are_known && !AsConstants(*type.elements) && !HasEffects(m.traits(m.result())) ? &*type.elements
                                                                                        : nullptr;
}

// The sizes in a tensor of that shape, from the first vector that has the first of them.
ValueId Pick(Match& m, const Dims& sizes, const Numbers& shape) {
  const ValueId source =
      m.facts().EarlierVectorWith(*std::ranges::find_if(sizes, std::not_fn(&Dim::constant)), m.result());
  if (!source) return {};
  const Dims& held = *m.type(source).elements;
  Numbers indices;
  for (const Dim& size : sizes) {
    if (indices.emplace_back(std::ranges::find(held, size) - held.begin()) == std::ssize(held)) return {};
  }
  if (held.size() == 1 && sizes.size() == 1) return m.Reshape(source, Dims(shape.begin(), shape.end()));
  return m.Emit("Gather", {source, m.Constant(MakeTensor(DType::kI64, shape, indices))});
}

ValueId PickFromFirst(Match& m) {
  const Dims* sizes = SymbolicSizes(m);
  if (sizes == nullptr || m.type(m.result()).dtype != DType::kI64) return {};
  const ValueId picked = Pick(m, *sizes, *m.type(m.result()).static_shape());
  // It comes from there already.
  return picked && m.node(picked).input(0) == m.node(m.result()).inputs[0] ? ValueId() : picked;
}

ValueId JoinFromParts(Match& m) {
  const Dims* sizes = SymbolicSizes(m);
  if (sizes == nullptr || m.type(m.result()).dtype != DType::kI64 || m.rank(m.result()) != 1) return {};
  ValueList parts;
  for (auto next = sizes->begin(); next != sizes->end();) {
    const auto numbers_end = std::find_if(next, sizes->end(), std::not_fn(&Dim::constant));
    if (next != numbers_end) {
      parts.push_back(m.Ints(*AsConstants({next, numbers_end})));
      next = numbers_end;
      continue;
    }
    const Dims size = {*next++};
    const ValueId alone = m.facts().EarlierValue({DType::kI64, Dims{1}, size}, m.result());
    parts.push_back(alone ? alone : Pick(m, size, {1}));
  }
  return m.Emit("Concat", parts, {{"axis", int64_t{0}}});
}

constexpr auto kShapeValues = std::to_array<Rewrite>({
    {"same_sizes", "@pure(_)",
     [](Match& m) {
       return SymbolicSizes(m) != nullptr ? m.facts().EarlierValue(m.type(m.result()), m.result())
                                          : ValueId();
     },
     kKeepsQuantised},
    {"sizes_from_first", "Gather|Slice|Unsqueeze|Squeeze|Reshape|Shape(_)", PickFromFirst,
     kTidies | kKeepsQuantised},
    {"sizes_from_parts", "@pure(_)", JoinFromParts, kKeepsQuantised},
});

}  // namespace

std::span<const Rewrite> ShapeValues() { return kShapeValues; }

}  // namespace graphkiln::rewrites
