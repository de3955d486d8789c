#include "core/plan/streams.h"

#include <array>

namespace graphkiln::planning {
namespace {

// For each stream, one more than one of its tasks, or 0.
using Frontier = std::array<uint32_t, kMaxStreams>;

class StreamAssigner {
 public:
  StreamAssigner(const Workload& workload, uint32_t count)
      : w_(workload),
        count_(count),
        for_computing_(std::ranges::any_of(workload.tasks, &Task::is_collective) ? count - 1 : count) {}

  Streams Run() {
    for (uint32_t task = 0; task < w_.tasks.size(); ++task) Add(task);
    for (uint32_t stream = 0; stream < count_; ++stream) Settle(stream);
    return std::move(streams_);
  }

 private:
  // The latest task that it needs on each stream, but for those that another of them comes after.
  Frontier LatestNeeds(uint32_t task) const {
    Frontier latest{};
    for (const uint32_t needed : w_.needs[task]) latest[streams_.of_task[needed]] = needed + 1;
    for (uint32_t stream = 0; stream < count_; ++stream) {
      const auto implies_it = [&](uint32_t other) {
        return other > 0 && known_[other - 1][stream] >= latest[stream];
      };
      if (std::ranges::any_of(latest, implies_it)) latest[stream] = 0;
    }
    return latest;
  }

  int64_t StartOn(uint32_t stream, const Frontier& needs) const {
    int64_t start = free_at_[stream];
    for (uint32_t other = 0; other < count_; ++other) {
      if (needs[other] > clocks_[stream][other])
        start = std::max(start, ends_[needs[other] - 1] + w_.costs.wait);
    }
    return start;
  }

  void Add(uint32_t task) {
    const Frontier needs = LatestNeeds(task);
    uint32_t stream = w_.tasks[task].is_collective ? count_ - 1 : 0;
    for (uint32_t other = 1; other < for_computing_ && !w_.tasks[task].is_collective; ++other) {
      // A stream that has nothing to do is not worth a wait later on, unless it gains more than that.
      const int64_t toll = needs[other] > 0 ? 0 : w_.costs.wait;
      if (StartOn(other, needs) + toll < StartOn(stream, needs) + (needs[stream] > 0 ? 0 : w_.costs.wait))
        stream = other;
    }
    free_at_[stream] = ends_.emplace_back(StartOn(stream, needs) + w_.tasks[task].cost);
    Frontier& clock = clocks_[stream];
    for (uint32_t other = 0; other < count_; ++other) {
      if (needs[other] <= clock[other]) continue;
      const uint32_t needed = needs[other] - 1;
      streams_.waits.push_back({w_.tasks[task].first_step, w_.tasks[needed].first_step});
      std::ranges::transform(clock, known_[needed], clock.begin(), std::ranges::max);
      clock[other] = needed + 1;
    }
    known_.push_back(clock);
    clock[stream] = task + 1;
    streams_.of_task.push_back(stream);
    streams_.settled_at.push_back(task + 1);
  }

  void Settle(uint32_t stream) {
    // By task: one more than the last that allocates while it knows only of those before that task.
    std::vector<uint32_t> unaware(w_.tasks.size());
    for (uint32_t task = 0; task < w_.tasks.size(); ++task) {
      const Task& each = w_.tasks[task];
      if (each.allocates > 0 || each.end_step > each.first_step + 1) unaware[known_[task][stream]] = task + 1;
    }
    uint32_t settled = 0;
    for (uint32_t task = 0; task < w_.tasks.size(); ++task) {
      settled = std::max({settled, unaware[task], task + 1});
      if (streams_.of_task[task] == stream) streams_.settled_at[task] = settled;
    }
  }

  const Workload& w_;
  uint32_t count_;
  uint32_t for_computing_;
  Streams streams_;
  std::vector<Frontier> known_;  // By task: what is sure to have ended when it starts.
  std::vector<int64_t> ends_;    // By task, as estimated.
  std::array<Frontier, kMaxStreams> clocks_{};
  std::array<int64_t, kMaxStreams> free_at_{};
};

}  // namespace

Streams AssignStreams(const Workload& workload, uint32_t count) {
  if (count > 1) return StreamAssigner(workload, count).Run();
  Streams one{.of_task = std::vector<uint32_t>(workload.tasks.size()),
              .settled_at = std::vector<uint32_t>(workload.tasks.size())};
  std::iota(one.settled_at.begin(), one.settled_at.end(), 1);
  return one;
}

}  // namespace graphkiln::planning
