// A few orders are made in one pass each. The best of them is then searched, window by window, at its peak.
#include "core/plan/scheduler.h"

#include <queue>

#include "core/plan/window_search.h"

namespace graphkiln::planning {
namespace {

constexpr int64_t kSearchStepsPerTask = 1000;

using Order = std::vector<uint32_t>;

Lists NeedsWithUnsizedInOrder(const Workload& workload) {
  Lists needs;
  const std::vector<uint32_t>& unsized = workload.unsized_tasks;
  size_t next = 1;
  for (uint32_t task = 0; task < workload.tasks.size(); ++task) {
    for (const uint32_t needed : workload.needs[task]) needs.Add(needed);
    if (next < unsized.size() && unsized[next] == task) needs.Add(unsized[next++ - 1]);
    needs.Close();
  }
  return needs;
}

// Each task just before the first one that needs it. Of two inputs, the one with the longer way to it comes
// first, so that the other is not held meanwhile.
Order Lazily(const Lists& needs, const Lists& followers) {
  std::vector<uint32_t> depths(needs.size());
  for (uint32_t task = 0; task < needs.size(); ++task) {
    for (const uint32_t needed : needs[task]) depths[task] = std::max(depths[task], depths[needed] + 1);
  }
  enum class State : uint8_t { kWaiting, kOpen, kDone };
  std::vector<State> states(needs.size());
  Order order;
  std::vector<uint32_t> stack;
  for (uint32_t last = 0; last < needs.size(); ++last) {
    if (followers[last].empty()) stack.push_back(last);
    while (!stack.empty()) {
      const uint32_t task = stack.back();
      if (states[task] == State::kWaiting) {
        states[task] = State::kOpen;
        const auto added = stack.insert(stack.end(), needs[task].begin(), needs[task].end());
        std::ranges::sort(added, stack.end(), {},
                          [&](uint32_t each) { return std::pair(depths[each], ~each); });
        continue;
      }
      if (std::exchange(states[task], State::kDone) == State::kOpen) order.push_back(task);
      stack.pop_back();
    }
  }
  return order;
}

// Follows an order, but runs a task as soon as it can if it takes no more than it frees. If it is greedy, the
// task that takes the least always goes first.
class ListScheduler {
 public:
  ListScheduler(const Workload& workload, const Lists& needs, const Order& base, bool is_greedy)
      : w_(workload),
        base_(base),
        is_greedy_(is_greedy),
        states_(base.size()),
        users_(workload.storages.size()) {
    for (uint32_t rank = 0; rank < base.size(); ++rank) {
      const uint32_t task = base[rank];
      states_[task] = {w_.tasks[task].allocates, rank, static_cast<uint32_t>(needs[task].size())};
      for (const uint32_t storage : w_.touches[task]) users_[storage].Count(task, 1);
    }
    for (uint32_t storage = 0; storage < users_.size(); ++storage) {
      if (users_[storage].count == 1) states_[users_[storage].parity].growth -= w_.freed_bytes(storage);
    }
  }

  Order Run(const Lists& followers) {
    for (const uint32_t task : base_) {
      if (states_[task].needs_left == 0)
        ready_.emplace(is_greedy_ ? std::max<int64_t>(states_[task].growth, 1) : 1, states_[task].rank);
    }
    Order order;
    while (!ready_.empty()) {
      const uint32_t task = base_[ready_.top().second];
      ready_.pop();
      if (std::exchange(states_[task].needs_left, kNoIndex) == kNoIndex) continue;
      order.push_back(task);
      for (const uint32_t storage : w_.touches[task]) {
        if (users_[storage].Count(task, -1) != 1) continue;
        states_[users_[storage].parity].growth -= w_.freed_bytes(storage);
        Offer(users_[storage].parity);
      }
      for (const uint32_t follower : followers[task]) {
        --states_[follower].needs_left;
        Offer(follower);
      }
    }
    return order;
  }

 private:
  struct State {
    int64_t growth = 0;
    uint32_t rank = 0;
    uint32_t needs_left = 0;  // kNoIndex once it has run.
  };
  struct Users {
    int count = 0;
    uint32_t parity = 0;  // Of those that are left, and so the last one itself.

    int Count(uint32_t task, int change) {
      parity ^= task;
      return count += change;
    }
  };
  using Entry = std::pair<int64_t, uint32_t>;

  void Offer(uint32_t task) {
    const State& state = states_[task];
    if (state.needs_left == 0)
      ready_.emplace(std::clamp<int64_t>(state.growth, 0, is_greedy_ ? INT64_MAX : 1), state.rank);
  }

  const Workload& w_;
  const Order& base_;
  bool is_greedy_;
  std::vector<State> states_;
  std::vector<Users> users_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready_;
};

// What is held while `task` runs in any order: all that is made before it and needed after it.
int64_t HeldAround(const Workload& workload, uint32_t task) {
  std::vector<uint8_t> is_related(workload.tasks.size());
  is_related[task] = 1;
  for (uint32_t later = task + 1; later-- > 0;) {
    for (const uint32_t needed : workload.needs[later]) is_related[needed] |= is_related[later];
  }
  std::vector<uint8_t> is_needed(workload.storages.size());
  for (uint32_t later = task; later < workload.tasks.size(); ++later) {
    for (const uint32_t needed : workload.needs[later])
      is_related[later] |= needed >= task ? is_related[needed] : 0U;
    for (const uint32_t storage : workload.touches[later]) is_needed[storage] |= is_related[later];
  }
  int64_t held = workload.tasks[task].scratch;
  uint32_t owner = 0;
  for (const Allocation& allocation : workload.allocations) {
    while (workload.tasks[owner].end_step <= allocation.step) ++owner;
    if (owner > task) break;
    if (is_related[owner] != 0 &&
        (is_needed[allocation.storage] != 0 || workload.storages[allocation.storage].is_returned))
      held += allocation.bytes;
  }
  return held;
}

}  // namespace

int64_t PeakLowerBound(const Workload& workload) {
  if (workload.tasks.empty()) return 0;
  int64_t returned = 0;
  for (const Storage& storage : workload.storages) returned += storage.is_returned ? storage.bytes : 0;
  std::pair<int64_t, uint32_t> largest;
  for (uint32_t task = 0; task < workload.tasks.size(); ++task) {
    int64_t bytes = workload.tasks[task].scratch;
    for (const uint32_t storage : workload.touches[task]) bytes += workload.storages[storage].bytes;
    largest = std::max(largest, {bytes, task});
  }
  const auto peak_step = std::ranges::max_element(workload.heights) - workload.heights.begin();
  const auto at_peak = std::ranges::upper_bound(workload.tasks, peak_step, {}, &Task::end_step);
  return std::min(workload.peak, std::max({returned, HeldAround(workload, largest.second),
                                           HeldAround(workload, at_peak - workload.tasks.begin())}));
}

Schedule FindOrder(const Workload& workload, const std::stop_token& stop) {
  Schedule schedule{.lower_bound = PeakLowerBound(workload)};
  if (schedule.lower_bound == workload.peak) return schedule;
  const Lists needs = NeedsWithUnsizedInOrder(workload);
  const Lists followers = needs.Inverse(needs.size());
  Order submitted(needs.size());
  std::iota(submitted.begin(), submitted.end(), 0);
  const Order lazy = Lazily(needs, followers);

  WindowSearch best(workload, needs, submitted);
  const auto consider = [&](const Order& base, bool is_greedy) {
    if (best.peak() <= schedule.lower_bound || stop.stop_requested()) return;
    WindowSearch other(workload, needs, ListScheduler(workload, needs, base, is_greedy).Run(followers));
    if (other.peak() < best.peak()) best = std::move(other);
  };
  consider(submitted, false);
  consider(lazy, false);
  consider(lazy, true);

  const bool is_small = needs.size() <= kMaxTasksOrderedExactly;
  Effort effort(is_small ? INT64_MAX : kSearchStepsPerTask * std::ssize(submitted), stop);
  best.Lower(schedule.lower_bound, effort);
  if (is_small && workload.unsized_tasks.size() < 2)
    schedule.lower_bound = std::min(best.peak(), workload.peak);
  if (best.peak() < workload.peak) schedule.order = best.order();
  return schedule;
}

}  // namespace graphkiln::planning
