#include <algorithm>

#include "core/base/text.h"
#include "core/plan/checking/playback.h"

namespace graphkiln::checking {
namespace {

// Of a group that is written.
struct History {
  std::optional<uint32_t> last_write;
  std::vector<uint32_t> reads_since;
};

}  // namespace

Status CheckWrites(const Graph& graph, const Plan& plan, const Playback& playback) {
  absl::flat_hash_map<uint32_t, History> histories;
  for (const Touch& touch : playback.touches) {
    if (touch.kind == Touch::Kind::kWrite) histories.try_emplace(playback.instances[touch.instance].group);
  }
  if (histories.empty()) return OkStatus();
  SideTable<NodeId, int> runs(graph.node_capacity());
  for (const Step& step : plan.steps) ++runs[step.node];

  for (const Touch& touch : playback.touches) {
    const Instance& instance = playback.instances[touch.instance];
    const auto found = histories.find(instance.group);
    if (found == histories.end()) continue;
    const NodeId node = plan.steps[touch.step].node;
    if (touch.kind == Touch::Kind::kDefine && runs[node] > 1)
      return Internal("{} runs twice, but {} is written", Describe(graph, node),
                      Cite(graph.name(instance.value)));
    const auto is_in_order = [&](uint32_t earlier) {
      return earlier == touch.step || (playback.ranks[earlier] <= playback.ranks[touch.step] &&
                                       playback.IsBefore(earlier, touch.step));
    };
    History& history = found->second;
    const bool writes = touch.kind == Touch::Kind::kWrite;
    if ((history.last_write && !is_in_order(*history.last_write)) ||
        (writes && !std::ranges::all_of(history.reads_since, is_in_order))) {
      return Internal("{} changes the order of reads and writes of {}", Describe(graph, node),
                      Cite(graph.name(instance.value)));
    }
    if (writes) {
      history = {touch.step};
    } else {
      history.reads_since.push_back(touch.step);
    }
  }
  return OkStatus();
}

}  // namespace graphkiln::checking
