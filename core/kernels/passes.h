// The passes that make kernels, and what they share. pipeline.cc names and orders them.
#pragma once

#include <functional>
#include <set>

#include "core/ir/sizes.h"
#include "core/kernels/codegen/target.h"
#include "core/passes/pass.h"

namespace graphkiln::kernels {

// Gives a shared library for each C source.
using CompileSources = std::function<std::vector<StatusOr<std::string>>(std::span<const std::string> sources,
                                                                        const Target& target)>;

struct Workshop {
  const Target* target = nullptr;
  Bounds bounds;
  CompileSources compile;
  std::set<uint32_t> kept_origins;  // These ATen nodes stay. A kernel that fails to compile adds its own.

  std::vector<std::string> libraries;  // As kernel nodes number them.
};

StatusOr<bool> ExpandOps(Graph& graph, PassContext& context);
StatusOr<bool> FuseAttention(Graph& graph, PassContext& context);
StatusOr<bool> MergeProducts(Graph& graph, PassContext& context);
StatusOr<bool> ChooseLayouts(Graph& graph, PassContext& context);
StatusOr<bool> RecomputeInKernels(Graph& graph, PassContext& context);
StatusOr<bool> FormClusters(Graph& graph, PassContext& context);
StatusOr<bool> GenerateCode(Graph& graph, PassContext& context);

}  // namespace graphkiln::kernels
