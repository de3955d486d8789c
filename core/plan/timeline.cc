#include "core/plan/timeline.h"

#include <algorithm>
#include <array>

namespace graphkiln {

std::vector<TimeSpan> EstimateTimes(const Graph& graph, const ValueSizes& sizes, const Plan& plan,
                                    const CostModel& costs) {
  std::vector<TimeSpan> times;
  times.reserve(plan.steps.size());
  std::vector<int64_t> ends_with_bodies(plan.steps.size());
  std::array<int64_t, kMaxStreams> free_at{};
  auto wait = plan.waits.begin();
  size_t main_step = 0;
  for (const Step& step : plan.steps) {
    if (graph.node(step.node).region == kMainRegion) main_step = times.size();
    int64_t start = free_at[step.stream];
    for (; wait != plan.waits.end() && wait->step == times.size(); ++wait)
      start = std::max(start, ends_with_bodies[wait->after] + costs.wait);
    times.push_back({start, start + planning::CostOf(graph, sizes, costs, step.node)});
    ends_with_bodies[main_step] = free_at[step.stream] = times.back().end;
  }
  return times;
}

std::vector<bool> FindRepeats(const Graph& graph, const Plan& plan) {
  SideTable<NodeId, bool> has_run(graph.node_capacity());
  std::vector<bool> repeats;
  repeats.reserve(plan.steps.size());
  for (const Step& step : plan.steps) repeats.push_back(std::exchange(has_run[step.node], true));
  return repeats;
}

}  // namespace graphkiln
