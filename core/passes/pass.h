// What a pass is, and the passes that there are. pipelines.cc names and orders them.
#pragma once

#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/passes/fold_budget.h"

namespace graphkiln {

// What outlives one run of one pass.
struct PassContext {
  FoldBudget budget;
  // Once this is set, a pass may return at any point. Its graph is thrown away.
  std::stop_token stop;
};

struct Pass {
  std::string_view name;
  std::string_view summary;
  // Takes a verified graph, and says whether it changed it. It may leave the nodes out of order.
  StatusOr<bool> (*run)(Graph& graph, PassContext& context) = nullptr;
};

StatusOr<bool> InferShapes(Graph& graph, PassContext& context);
StatusOr<bool> RemoveDeadCode(Graph& graph, PassContext& context);
StatusOr<bool> RemoveNoOps(Graph& graph, PassContext& context);
StatusOr<bool> SimplifyAlgebra(Graph& graph, PassContext& context);
StatusOr<bool> MergeViewChains(Graph& graph, PassContext& context);
StatusOr<bool> MergeCommonSubexpressions(Graph& graph, PassContext& context);
StatusOr<bool> FoldConstants(Graph& graph, PassContext& context);
StatusOr<bool> InlineConstantBranches(Graph& graph, PassContext& context);
StatusOr<bool> FoldBatchNormIntoConv(Graph& graph, PassContext& context);
StatusOr<bool> ShortenReshapeChains(Graph& graph, PassContext& context);
StatusOr<bool> ShortenTransposeChains(Graph& graph, PassContext& context);

}  // namespace graphkiln
