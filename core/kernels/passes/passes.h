// The passes that make kernels, and what they share. pipeline.cc names and orders them.
#pragma once

#include <functional>
#include <set>

#include "core/kernels/targets/target.h"
#include "core/passes/pass.h"
#include "core/plan/planner.h"

namespace graphkiln::kernels {

// Gives a binary for each source, which starts with the target's prelude.
using CompileSources = std::function<std::vector<StatusOr<std::string>>(std::span<const std::string> sources,
                                                                        const Target& target)>;

struct CompiledKernel {
  LoopNest nest;  // Empty if it is tiled.
  std::optional<TiledKernel> tiled;
  KernelCode code;
  std::string binary;
};

struct LoweringContext : PassContext {
  const Target* target = nullptr;
  PlanOptions planning;
  CompileSources compile;
  std::set<std::string> defined_symbols;  // A run can work these out, although no input gives them.
  std::set<std::string> updated_inputs;   // As updates.h says.
  std::set<uint32_t> kept_origins;  // These ATen nodes stay. A kernel that fails to compile adds its own.
  bool slices_rows = false;         // Only a missed budget is worth the time that it takes.

  SideTable<ValueId, ValueId> formulas{0};  // What lowering made of each ATen value.
  std::vector<CompiledKernel> kernels;      // As kernel nodes number them.
  bool could_be_leaner = false;             // A smaller memory budget might give kernels with a lower peak.
  bool could_slice_rows = false;            // So might `slices_rows`.
};

StatusOr<bool> LowerOps(Graph& graph, LoweringContext& context);
StatusOr<bool> FuseAttention(Graph& graph, LoweringContext& context);
StatusOr<bool> FuseHeadAndLoss(Graph& graph, LoweringContext& context);
StatusOr<bool> MergeProducts(Graph& graph, LoweringContext& context);
StatusOr<bool> SliceRows(Graph& graph, LoweringContext& context);
StatusOr<bool> ChooseLayouts(Graph& graph, LoweringContext& context);
StatusOr<bool> RecomputeInKernels(Graph& graph, LoweringContext& context);
StatusOr<bool> FormClusters(Graph& graph, LoweringContext& context);
StatusOr<bool> GenerateCode(Graph& graph, LoweringContext& context);
StatusOr<bool> StoreInPlace(Graph& graph, LoweringContext& context);

}  // namespace graphkiln::kernels
