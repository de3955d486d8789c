// A rewrite is a pattern, and a function that builds what takes its place:
//
//   {"where_not", "Where(Not(c), a, b)",
//    [](Match& m) { return m.Emit("Where", {m["c"], m["b"], m["a"]}); }}
//
// The driver keeps the replacement only if the graph then has fewer nodes, and its constants stay within the
// fold budget. So a rewrite need not ask who else reads what it has matched.
#pragma once

#include <span>
#include <string_view>

#include "core/passes/rewriting/match.h"

namespace graphkiln {

enum RewriteFlag : uint8_t {
  kRounds =
      1U
      << 0U,  // A float result may differ in its last bits, in the sign of a zero, or in where it overflows.
  kTidies = 1U << 1U,  // Worth it even if as many nodes are left. It must not undo itself.
  kOpens = 1U << 2U,   // Worth it even if more are left, since other rewrites then take them away.
  kKeepsQuantised =
      1U << 3U,  // Leaves a quantised pattern one, and so may touch what reads a DequantizeLinear.
};

struct Rewrite {
  std::string_view name;
  std::string_view pattern;  // As pattern.h describes.
  // Gives the value that replaces the first output of the pattern's root, or "none" to decline.
  ValueId (*build)(Match& m) = nullptr;
  unsigned flags = 0;
  int since = 0;  // The first opset that has the ops which it emits.
};

// Each family has a file in rewrites/, and is a pass.
namespace rewrites {

std::span<const Rewrite> Algebra();
std::span<const Rewrite> CastChains();
std::span<const Rewrite> ExpandChains();
std::span<const Rewrite> Fusions();
std::span<const Rewrite> AttentionFusions();
std::span<const Rewrite> LayerFolding();
std::span<const Rewrite> NoOps();
std::span<const Rewrite> ReshapeChains();
std::span<const Rewrite> Sequences();
std::span<const Rewrite> ShapeValues();
std::span<const Rewrite> Siblings();
std::span<const Rewrite> SliceChains();
std::span<const Rewrite> TransposeChains();

}  // namespace rewrites
}  // namespace graphkiln
