#include "server/fusion.h"

#include "core/executable/size_table.h"
#include "core/formats/wire.h"
#include "core/plan/checker.h"

namespace graphkiln {
namespace {

StatusOr<Plan> CheckedPlan(Graph& graph, const CompileSettings& settings, const CompileHelp& help) {
  const auto start = std::chrono::steady_clock::now();
  StatusOr<Plan> plan = MakePlan(graph, settings.planning, help.stop);
  if (plan.ok()) GK_RETURN_IF_ERROR(CheckPlan(graph, *plan));
  help.note_planning(std::chrono::steady_clock::now() - start);
  return plan;
}

// The encoded graph with kernels, or nothing. A second try leaves out those that failed to compile.
StatusOr<std::optional<Graph>> Fuse(std::string_view encoded, const OpRegistry& registry,
                                    const Pipeline& pipeline, kernels::LoweringContext& lowering,
                                    const CompileHelp& help, Status& fault) {
  for (int attempt = 0; attempt < 2 && (attempt == 0 || !lowering.kept_origins.empty()); ++attempt) {
    GK_ASSIGN_OR_RETURN(Graph fused, DecodeGraph({encoded}, registry, help.stop));
    const Status made = kernels::MakeKernels(pipeline, fused, lowering, help.observers);
    GK_RETURN_IF_ERROR(CheckStop(help.stop));
    if (made.ok()) return fused;
    fault.Update(made);
  }
  return std::nullopt;
}

}  // namespace

StatusOr<Plan> FuseAndPlan(Graph& graph, const CompileSettings& settings, const CompileHelp& help,
                           Fusion& fusion) {
  GK_ASSIGN_OR_RETURN(const bool can_fuse, settings.kernel_target ? kernels::CanFuse(graph) : false);
  if (!can_fuse) return CheckedPlan(graph, settings, help);
  if (settings.executable.version() == 0) {
    return Invalid(
        "kernels come in an executable, and this client asks for none; upgrade the client, or set "
        "the request's executable.version");
  }

  kernels::LoweringContext lowering{{FoldBudget(graph, 0), help.stop},
                                    settings.kernel_target,
                                    settings.planning,
                                    help.compile_sources,
                                    executable::DefinedSymbols(settings.executable.sizes())};
  const auto& updated = settings.executable.updated_inputs();
  lowering.updated_inputs.insert(updated.begin(), updated.end());
  const std::string encoded = EncodeGraph(graph);  // A graph cannot be copied, and each try needs its own.
  Status over_budget;
  std::optional<Plan> closest;
  Pipeline pipeline = settings.kernel_pipeline;
  do {
    GK_ASSIGN_OR_RETURN(std::optional<Graph> fused,
                        Fuse(encoded, graph.registry(), pipeline, lowering, help, fusion.fault));
    if (!fused) break;
    StatusOr<Plan> plan = CheckedPlan(*fused, settings, help);
    if (plan.ok()) {
      if (closest && closest->excess_bytes <= plan->excess_bytes) continue;
      closest = *std::move(plan);
      graph = *std::move(fused);
      fusion.kernels = std::move(lowering.kernels);
      if (closest->excess_bytes == 0 || !settings.planning.is_thorough) break;
      continue;
    }
    if (!absl::IsInvalidArgument(plan.status())) return plan;
    // An error names only a peak that asking for it finds again: of kernels that every budget falls back on.
    if (!lowering.could_be_leaner && SmallestPeakIn(plan.status()) <= SmallestPeakIn(over_budget))
      over_budget = plan.status();
  } while (kernels::PrepareLeanerKernels(pipeline, lowering));
  if (closest) return *std::move(closest);
  // A kernel runs again only as a whole, so single ops may fit a budget that kernels do not.
  fusion.is_over_budget = !over_budget.ok();
  StatusOr<Plan> plan = CheckedPlan(graph, settings, help);
  if (absl::IsInvalidArgument(plan.status()) && SmallestPeakIn(over_budget) < SmallestPeakIn(plan.status()))
    return over_budget;
  return plan;
}

}  // namespace graphkiln
