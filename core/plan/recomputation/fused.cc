#include "core/plan/recomputation/fused.h"

#include "core/plan/recomputation/chooser.h"

namespace graphkiln {
namespace {

// A symbol without a bound counts as large as it is expected to be.
ValueSizes ExpectedSizes(const Graph& graph, Bounds bounds) {
  const ValueSizes bounded(graph, bounds);
  for (const std::string& symbol : bounded.symbols())
    bounds.try_emplace(
        symbol, static_cast<int64_t>(std::min<double>(graph.Estimate(Dim::Symbol(symbol)), kMaxValueBytes)));
  return {graph, bounds};
}

}  // namespace

StatusOr<FusedRecomputation> ChooseFusedRecomputation(const Graph& graph, const FusibleWork& work,
                                                      const PlanOptions& options,
                                                      const std::stop_token& stop) {
  const ValueSizes sizes = ExpectedSizes(graph, options.terms.bounds);
  GK_ASSIGN_OR_RETURN(std::vector<NodeId> order, SubmittedOrder(graph));
  planning::Workload workload(graph, sizes, options.costs, std::move(order), planning::Halves::kOpen);
  if (workload.backward_start == planning::kNoIndex) return FusedRecomputation();
  for (uint32_t task = 0; task < workload.tasks.size(); ++task) {
    const NodeId node = workload.node(task);
    if (!work[node]) continue;
    workload.tasks[task].is_fusible = true;
    workload.tasks[task].cost = planning::FusedCostOf(graph, sizes, options.costs, node, *work[node]);
  }

  // Where the order is kept, no whole step will repeat, so there is no room to leave.
  const planning::KernelChoice choice =
      planning::ChooseInKernels(graph, workload, options.keeps_order ? std::nullopt : options.Limits(), stop);
  FusedRecomputation chosen{SideTable<NodeId, Repeat>(graph.node_capacity()),
                            choice.is_leanest || options.memory_budget == 0};
  for (uint32_t task = 0; task < choice.repeats.size(); ++task)
    chosen.repeats[workload.node(task)] = choice.repeats[task];
  return chosen;
}

}  // namespace graphkiln
