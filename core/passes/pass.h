// What a pass is, and the passes that there are. pipelines.cc names and orders them.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/passes/fold_budget.h"

namespace graphkiln {

struct Rewrite;

struct PassOptions {
  std::set<std::string, std::less<>> disabled_rewrites;
  bool keeps_rounding = false;  // Nothing may change a float result's last bit.
  bool is_unguarded = false;    // Ops may be emitted on which ONNX Runtime fails, or errs for some inputs.
  int64_t target_opset = 0;     // 0 keeps the graph's.
};

// What outlives one run of one pass.
struct PassContext {
  FoldBudget budget;
  // Once this is set, a pass may return at any point. Its graph is thrown away.
  std::stop_token stop;
  PassOptions options;
  std::map<std::string_view, uint32_t> fired;  // How often, by rewrite.
};

// A function, or else a family of rewrites.
struct Pass {
  std::string_view name;
  std::string_view summary;
  // Takes a verified graph, and says whether it changed it. It may leave the nodes out of order.
  StatusOr<bool> (*run)(Graph& graph, PassContext& context) = nullptr;
  std::span<const Rewrite> (*rewrites)() = nullptr;
  // On the way to a fixed point, it sits out a round in which an earlier pass has changed the graph.
  bool waits = false;
};

StatusOr<bool> InferShapes(Graph& graph, PassContext& context);
StatusOr<bool> UpgradeOpset(Graph& graph, PassContext& context);
StatusOr<bool> RemoveDeadCode(Graph& graph, PassContext& context);
StatusOr<bool> MergeViewChains(Graph& graph, PassContext& context);
StatusOr<bool> MergeCommonSubexpressions(Graph& graph, PassContext& context);
StatusOr<bool> FoldConstants(Graph& graph, PassContext& context);
StatusOr<bool> InlineConstantBranches(Graph& graph, PassContext& context);

}  // namespace graphkiln
