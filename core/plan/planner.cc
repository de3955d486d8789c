#include "core/plan/planner.h"

#include "core/ir/order.h"
#include "core/plan/arena.h"
#include "core/plan/recomputation/chooser.h"
#include "core/plan/scheduler.h"
#include "core/plan/timeline.h"

namespace graphkiln {
namespace planning {
namespace {

// A round that finds nothing would find nothing again, so planning a planned order changes nothing.
constexpr int kMaxOrderingRounds = 8;
constexpr const char* kSmallestPeak = "graphkiln/smallest_peak";

struct Ordered {
  Workload workload;
  int64_t lower_bound = 0;
  std::vector<Offer> offers;
};

// A lower peak may come with a higher one in the other half.
Ordered Reorder(const Graph& graph, const ValueSizes& sizes, Workload workload, const MemoryLimits& limits,
                const std::stop_token& stop) {
  int64_t lower_bound = 0;
  for (int round = 0; round < kMaxOrderingRounds; ++round) {
    const Schedule schedule = FindOrder(workload, stop);
    lower_bound = std::max(lower_bound, schedule.lower_bound);
    if (!schedule.order) break;
    Workload lower(graph, sizes, workload.costs, workload.StepsOf(*schedule.order), Halves::kFixed);
    if (limits.ExcessOf(lower.peak, lower.halves) > limits.ExcessOf(workload.peak, workload.halves)) break;
    workload = std::move(lower);
  }
  lower_bound = std::min(lower_bound, workload.peak);
  return {std::move(workload), lower_bound};
}

void DropUnsavedSnapshots(Graph& graph, const ValueSizes& sizes, const CostModel& costs,
                          std::vector<NodeId>& steps) {
  const Workload chosen(graph, sizes, costs, steps, Halves::kOpen);
  for (const Allocation& allocation : chosen.allocations) {
    const Storage& storage = chosen.storages[allocation.storage];
    if (!storage.is_optional || chosen.IsReadInBackward(storage)) continue;
    const Node& snapshot = graph.node(steps[allocation.step]);
    graph.RedirectUses(snapshot.outputs[0], snapshot.inputs[0]);
    graph.EraseNode(steps[allocation.step]);
  }
  const auto is_erased = [&](NodeId id) { return graph.node(id).erased; };
  std::vector<NodeId> nodes = graph.region(kMainRegion).nodes;
  std::erase_if(nodes, is_erased);
  graph.Reorder(kMainRegion, std::move(nodes));
  std::erase_if(steps, is_erased);
}

Ordered ChooseSteps(Graph& graph, const ValueSizes& sizes, Workload submitted, const PlanOptions& options,
                    const std::stop_token& stop) {
  Recomputation chosen;
  if (submitted.backward_start != kNoIndex) {
    std::vector<NodeId> steps = submitted.steps;
    if (!options.keeps_order) {
      chosen = ChooseRecomputation(graph, submitted, options, stop);
      steps = submitted.StepsOf(chosen.order);
    }
    if (std::ranges::any_of(submitted.tasks, &Task::is_optional))
      DropUnsavedSnapshots(graph, sizes, options.costs, steps);
    submitted = Workload(graph, sizes, options.costs, std::move(steps), Halves::kFixed);
  }
  if (options.keeps_order) {
    const int64_t lower_bound = PeakLowerBound(submitted);
    return {std::move(submitted), lower_bound};
  }
  Ordered ordered =
      Reorder(graph, sizes, std::move(submitted), options.Limits().value_or(MemoryLimits()), stop);
  ordered.offers = std::move(chosen.offers);
  return ordered;
}

void AddEstimates(const Graph& graph, const ValueSizes& sizes, const CostModel& costs, Plan& plan) {
  const std::vector<TimeSpan> times = EstimateTimes(graph, sizes, plan, costs);
  const std::vector<bool> repeats = FindRepeats(graph, plan);
  PlanSummary& summary = plan.summary;
  for (size_t step = 0; step < times.size(); ++step) {
    summary.estimated_nanoseconds = std::max(summary.estimated_nanoseconds, times[step].end);
    summary.serial_nanoseconds += times[step].end - times[step].start;
    if (!repeats[step]) continue;
    summary.recomputation_nanoseconds += times[step].end - times[step].start;
    ++summary.recomputed_steps;
  }
}

}  // namespace
}  // namespace planning

std::optional<MemoryLimits> PlanOptions::Limits() const {
  if (!memory_budget && !half_limits) return std::nullopt;
  MemoryLimits limits;
  if (memory_budget) limits.peak = std::min(*memory_budget - terms.reserved_bytes, kNoLimit);
  limits.halves = half_limits.value_or(limits.halves);
  return limits;
}

StatusOr<std::vector<NodeId>> SubmittedOrder(const Graph& graph) {
  GK_ASSIGN_OR_RETURN(std::vector<NodeId> order, TopologicalOrder(graph));
  std::erase_if(order, [&](NodeId node) { return graph.node(node).stage != Stage::kRun; });
  return order;
}

int64_t SmallestPeakIn(const Status& error) {
  const auto peak = error.GetPayload(planning::kSmallestPeak);
  return peak ? std::stoll(std::string(*peak)) : INT64_MAX;
}

StatusOr<Plan> MakePlan(Graph& graph, const PlanOptions& options, const std::stop_token& stop) {
  Plan plan{.terms = options.terms};
  PlanSummary& summary = plan.summary;
  const int64_t reserved = options.terms.reserved_bytes;
  const ValueSizes sizes(graph, options.terms.bounds);
  for (const std::string& symbol : sizes.symbols()) {
    if (!options.terms.bounds.contains(symbol)) summary.unbounded_symbols.push_back(symbol);
  }
  GK_ASSIGN_OR_RETURN(std::vector<NodeId> order, SubmittedOrder(graph));
  planning::Workload submitted(graph, sizes, options.costs, std::move(order), planning::Halves::kOpen);
  summary.submitted_peak_bytes = reserved + submitted.peak;
  summary.unsized_values = submitted.unsized_values;

  const auto [workload, lower_bound, offers] =
      planning::ChooseSteps(graph, sizes, std::move(submitted), options, stop);
  GK_RETURN_IF_ERROR(CheckStop(stop));
  summary.peak_bytes = reserved + workload.peak;
  summary.peak_lower_bound_bytes = reserved + lower_bound;
  summary.saved_bytes = workload.saved_bytes;
  if (options.memory_budget && summary.peak_bytes > *options.memory_budget) {
    Status error =
        Invalid("no plan was found for a memory_budget of {} bytes; the smallest found needs {} ({:.1f} MiB)",
                *options.memory_budget, summary.peak_bytes, static_cast<double>(summary.peak_bytes) / 0x1p20);
    error.SetPayload(planning::kSmallestPeak,
                     absl::Cord(absl::string_view(std::to_string(summary.peak_bytes))));
    return error;
  }

  plan.offers = offers;
  plan.excess_bytes = options.Limits().value_or(MemoryLimits()).ExcessOf(workload.peak, workload.halves);

  planning::Streams streams = planning::AssignStreams(workload, options.streams);
  planning::ArenaLayout arena = LayOutArena(workload, streams, options.terms.alignment, stop);
  GK_RETURN_IF_ERROR(CheckStop(stop));
  plan.steps.reserve(workload.steps.size());
  for (size_t task = 0; task < workload.tasks.size(); ++task) {
    while (plan.steps.size() < workload.tasks[task].end_step)
      plan.steps.push_back({workload.steps[plan.steps.size()], streams.of_task[task]});
  }
  plan.waits = std::move(streams.waits);
  plan.placements = std::move(arena.placements);
  summary.arena_bytes = arena.bytes;
  summary.arena_lower_bound_bytes = arena.lower_bound;
  planning::AddEstimates(graph, sizes, options.costs, plan);
  return plan;
}

}  // namespace graphkiln
