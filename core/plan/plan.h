// When and where each node runs, and where its outputs lie. docs/planning.md explains each part.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/graph.h"
#include "core/ir/sizes.h"
#include "core/plan/limits.h"

namespace graphkiln {

inline constexpr uint32_t kMaxStreams = 16;
inline constexpr int64_t kDefaultAlignment = 64;
inline constexpr int64_t kMaxAlignment = int64_t{1} << 21U;

// Attributes by which a caller tells the planner what no type shows.
inline constexpr std::string_view kOperationsAttribute = "graphkiln.operations";  // Multiply-adds.
inline constexpr std::string_view kScratchAttribute = "graphkiln.scratch_bytes";  // Held while it runs.
inline constexpr std::string_view kRecomputeAttribute = "graphkiln.recompute";    // "prefer" or "never".
// Either number may come as a symbolic size. ResolveHints then keeps that of the scratch memory under this
// name.
inline constexpr std::string_view kScratchSizeAttribute = "graphkiln.scratch_size";
// Pairs of an output and an input whose memory it takes, if that ends there and is of the same pass.
inline constexpr std::string_view kOverwrites = "overwrites";
// On a copy of an input that the caller may change once the forward pass has run.
inline constexpr std::string_view kSnapshotAttribute = "graphkiln.snapshot";

// Such a copy never runs again, and runs at all only if the plan saves it for the backward pass.
bool IsSnapshot(const Graph& graph, NodeId id);

// Makes numbers of the hints that are symbolic sizes. One without a bound becomes 0.
void ResolveHints(Graph& graph, const Bounds& bounds);

struct Step {
  NodeId node;
  uint32_t stream = 0;
};

// `step` starts only once `after` has ended, with its bodies. Both are steps of the main region.
struct Wait {
  uint32_t step = 0;
  uint32_t after = 0;
};

// Where in the arena one output of a step lies.
struct Placement {
  uint32_t step = 0;
  uint32_t output = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// As graphkiln.v1.PlanSummary describes them.
struct PlanSummary {
  int64_t peak_bytes = 0;
  int64_t peak_lower_bound_bytes = 0;
  int64_t submitted_peak_bytes = 0;
  int64_t saved_bytes = 0;
  int64_t arena_bytes = 0;
  int64_t arena_lower_bound_bytes = 0;
  int64_t recomputed_steps = 0;
  int64_t unsized_values = 0;
  std::vector<std::string> unbounded_symbols;
  int64_t estimated_nanoseconds = 0;
  int64_t serial_nanoseconds = 0;
  int64_t recomputation_nanoseconds = 0;
};

// What a plan's bytes are reckoned by.
struct MemoryTerms {
  Bounds bounds;
  int64_t alignment = kDefaultAlignment;
  int64_t reserved_bytes = 0;  // What the caller holds besides. Every peak includes it.
};

struct Plan {
  // The run-stage nodes in execution order. The steps of a node's regions follow its own. A node that is
  // recomputed comes again, and a read takes the latest definition.
  std::vector<Step> steps;
  std::vector<Wait> waits;            // In the order of their steps.
  std::vector<Placement> placements;  // In the order of their steps and outputs.
  MemoryTerms terms;
  PlanSummary summary;
  // These two stay on the server.
  int64_t excess_bytes = 0;   // Over the limits on its halves.
  std::vector<Offer> offers;  // If there were such limits.
};

}  // namespace graphkiln
