// What general passes and the planner know about an op. They never look at its name.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

namespace graphkiln {

// A set of flags. With none, an op is opaque: kept, never merged, and in order with other effects.
using Traits = uint32_t;

enum Trait : Traits {
  kPure = 1U << 0U,         // Equal inputs give equal outputs, and nothing else happens.
  kView = 1U << 1U,         // An output may share memory with an input.
  kWritesInput = 1U << 2U,  // May change an input in place.
  kRandom = 1U << 3U,       // Draws random numbers.
  kCollective = 1U << 4U,   // Meets other ranks.
  kElementwise = 1U << 5U,  // Each output element depends on the same element of the broadcast inputs.
  kReduction = 1U << 6U,    // Combines elements along axes.
  kMovesData = 1U << 7U,    // Copies elements without computing on them.
  kReshapes = 1U << 8U,     // Gives the elements of its first input, in their order.
  kApproximate = 1U << 9U,  // A float result's last bit depends on the machine, or on the order of a sum.
  kRestrides =
      1U << 10U,  // Views its first input's memory from the same start, in the shape and strides stated.
  kSetsShape = 1U << 11U,       // Reshapes, and would give the same from any shape of its first input.
  kFoldable = 1U << 12U,        // The caller can compute it at the load stage.
  kCommutative = 1U << 13U,     // Its two inputs may change places.
  kZeroIsNeutral = 1U << 14U,   // f(x, 0) is x, but for the sign of a zero if it is commutative.
  kOneIsNeutral = 1U << 15U,    // f(x, 1) is x.
  kSelfInverse = 1U << 16U,     // f(f(x)) is x.
  kIdempotent = 1U << 17U,      // f(f(x)) is f(x).
  kCostly = 1U << 18U,          // Does much arithmetic for each element, as a matrix product does.
  kOnlyFirstInput = 1U << 19U,  // No input but its first is viewed or written, and a view is never a copy.
  kStartsBackward = 1U << 20U,  // An effect that parts a forward pass from its backward pass.
};

inline constexpr auto kTraitNames = std::to_array<std::pair<Trait, std::string_view>>({
    {kPure, "pure"},
    {kView, "view"},
    {kWritesInput, "writes_input"},
    {kRandom, "random"},
    {kCollective, "collective"},
    {kElementwise, "elementwise"},
    {kReduction, "reduction"},
    {kMovesData, "moves_data"},
    {kReshapes, "reshapes"},
    {kApproximate, "approximate"},
    {kRestrides, "restrides"},
    {kSetsShape, "sets_shape"},
    {kFoldable, "foldable"},
    {kCommutative, "commutative"},
    {kZeroIsNeutral, "zero_is_neutral"},
    {kOneIsNeutral, "one_is_neutral"},
    {kSelfInverse, "self_inverse"},
    {kIdempotent, "idempotent"},
    {kCostly, "costly"},
    {kOnlyFirstInput, "only_first_input"},
    {kStartsBackward, "starts_backward"},
});

constexpr bool Has(Traits traits, Trait trait) { return (traits & trait) != 0; }

// A claim to be pure counts for nothing beside a named effect.
constexpr bool HasEffects(Traits traits) {
  return !Has(traits, kPure) || Has(traits, kWritesInput) || Has(traits, kRandom) || Has(traits, kCollective);
}

}  // namespace graphkiln
