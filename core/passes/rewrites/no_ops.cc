// Nodes whose settings make them give their input back.
#include <algorithm>
#include <numeric>

#include "core/ops/inference.h"
#include "core/ops/permutation.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

ValueId InputIf(const Match& m, bool is_idle) { return is_idle ? m["x"] : ValueId(); }

bool AreAll(const std::optional<Numbers>& numbers, int64_t expected) {
  return numbers && std::ranges::all_of(*numbers, [&](int64_t number) { return number == expected; });
}

bool KeepsShape(const Match& m) { return m.HaveSameShape(m["x"], m.result()); }

bool KeepsDType(const Match& m) {
  return m.type(m["x"]).dtype != DType::kUnknown && m.type(m["x"]).dtype == m.type(m.result()).dtype;
}

ValueId IdleGather(Match& m) {
  const std::optional<Numbers> indices = m.root().Ints(1);
  Numbers all(indices ? indices->size() : 0);
  std::iota(all.begin(), all.end(), 0);
  return InputIf(m, indices == all && KeepsShape(m));
}

constexpr auto kNoOps = std::to_array<Rewrite>({
    {"identity", "Identity(x)", [](Match& m) { return m["x"]; }, kKeepsQuantised},
    {"idle_reshape", "@reshapes(x)",
     [](Match& m) { return InputIf(m, !HasEffects(m.traits(m.result())) && KeepsDType(m) && KeepsShape(m)); },
     kKeepsQuantised},
    {"idle_cast", "Cast|CastLike(x)", [](Match& m) { return InputIf(m, KeepsDType(m)); }, kKeepsQuantised},
    {"idle_dropout", "Dropout(x)",
     [](Match& m) { return InputIf(m, !m.root().has(2) || m.root().Flag(2) == false); }, kKeepsQuantised},
    {"idle_expand", "Expand(x)",
     [](Match& m) {
       return InputIf(m, ops::Absorbs(m.root().shape(0), m.root().Elements(1)) || KeepsShape(m));
     }},
    {"idle_tile", "Tile(x)", [](Match& m) { return InputIf(m, AreAll(m.root().Ints(1), 1)); }},
    {"idle_pad", "Pad(x)", [](Match& m) { return InputIf(m, AreAll(m.root().List("pads", 1), 0)); }},
    {"idle_slice", "Slice(x)",
     [](Match& m) { return InputIf(m, KeepsShape(m) && (!m.root().has(4) || AreAll(m.root().Ints(4), 1))); }},
    {"idle_gather", "Gather(x)", IdleGather},
    {"idle_transpose", "Transpose(x)",
     [](Match& m) {
       const std::optional<Numbers> permutation = ops::PermutationOf(m.root());
       return InputIf(m, permutation && std::ranges::is_sorted(*permutation));
     }},
    {"only_part", "Split(x)", [](Match& m) { return InputIf(m, m.root().output_count() == 1); }},
    {"only_operand", "Concat|Sum|Mean|Min|Max(x)",
     [](Match& m) { return InputIf(m, m.root().input_count() == 1); }},
});

}  // namespace

std::span<const Rewrite> NoOps() { return kNoOps; }

}  // namespace graphkiln::rewrites
