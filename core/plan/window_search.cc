#include "core/plan/window_search.h"

#include <absl/container/flat_hash_set.h>

namespace graphkiln::planning {
namespace {

constexpr size_t kWindow = 24;
constexpr int64_t kStepsPerState = 150;

using TaskSet = uint32_t;

struct WindowTask {
  TaskSet needs = 0;
  int64_t allocates = 0;
  int64_t scratch = 0;
  std::vector<std::pair<TaskSet, int64_t>> frees;  // Once all of a set have run, that many bytes.
};

// What is held depends only on which tasks have run. So a set of them that led nowhere is not tried again.
class ExactOrder {
 public:
  ExactOrder(std::vector<WindowTask> tasks, Effort& effort) : tasks_(std::move(tasks)), effort_(effort) {}

  // Empty unless some order stays below `limit`.
  std::vector<uint32_t> Best(int64_t held, int64_t limit) {
    std::vector<uint32_t> best;
    for (limit_ = limit; Extend(0, held, 0); path_.clear()) best = path_;
    return best;
  }

 private:
  int64_t Growth(size_t i, TaskSet done) const {
    int64_t growth = tasks_[i].allocates;
    for (const auto& [users, bytes] : tasks_[i].frees)
      growth -= (users & ~done & ~(1U << i)) == 0 ? bytes : 0;
    return growth;
  }

  // On success, the limit comes down to the peak of the order that was found.
  bool Extend(TaskSet done, int64_t held, int64_t peak) {
    if (path_.size() == tasks_.size()) {
      limit_ = peak;
      return true;
    }
    if (effort_.is_spent() || dead_ends_.contains(done)) return false;
    effort_.Spend(kStepsPerState);
    absl::InlinedVector<uint32_t, kWindow> choices;
    for (uint32_t i = 0; i < tasks_.size(); ++i) {
      const WindowTask& task = tasks_[i];
      if ((done & (1U << i)) != 0 || (task.needs & ~done) != 0 ||
          held + task.allocates + task.scratch >= limit_)
        continue;
      // One that fits, and frees as much as it takes, can only help those after it.
      const bool is_safe = Growth(i, done) <= 0;
      if (is_safe) choices.clear();
      choices.push_back(i);
      if (is_safe) break;
    }
    for (const uint32_t i : choices) {
      path_.push_back(i);
      if (Extend(done | (1U << i), held + Growth(i, done),
                 std::max(peak, held + tasks_[i].allocates + tasks_[i].scratch)))
        return true;
      path_.pop_back();
    }
    dead_ends_.insert(done);
    return false;
  }

  std::vector<WindowTask> tasks_;
  Effort& effort_;
  int64_t limit_ = 0;
  std::vector<uint32_t> path_;
  absl::flat_hash_set<TaskSet> dead_ends_;
};

}  // namespace

WindowSearch::WindowSearch(const Workload& workload, const Lists& needs, std::vector<uint32_t> order)
    : workload_(&workload),
      needs_(&needs),
      order_(std::move(order)),
      last_places_(workload.storages.size()),
      held_before_(order_.size() + 1),
      heights_(order_.size()) {
  Measure(0, order_.size());
  peak_ = std::ranges::max(heights_);
}

void WindowSearch::Measure(size_t first, size_t end) {
  for (size_t place = first; place < end; ++place) {
    for (const uint32_t storage : workload_->touches[order_[place]]) {
      if (last_places_[storage] < end) last_places_[storage] = place;
    }
  }
  for (size_t place = first; place < end; ++place) {
    const Task& task = workload_->tasks[order_[place]];
    int64_t held = held_before_[place] + task.allocates;
    heights_[place] = held + task.scratch;
    for (const uint32_t storage : workload_->touches[order_[place]])
      held -= last_places_[storage] == place ? workload_->freed_bytes(storage) : 0;
    held_before_[place + 1] = held;
  }
}

bool WindowSearch::LowerWindow(size_t first, size_t end, Effort& effort) {
  const std::span<uint32_t> window = std::span(order_).subspan(first, end - first);
  absl::flat_hash_map<uint32_t, TaskSet> users;  // Of the storages that end in the window.
  for (size_t i = 0; i < window.size(); ++i) {
    effort.Spend(kStepsPerState * (1 + workload_->touches[window[i]].size()));
    for (const uint32_t storage : workload_->touches[window[i]]) {
      if (last_places_[storage] < end) users[storage] |= 1U << i;
    }
  }
  std::vector<WindowTask> tasks;
  for (const uint32_t id : window) {
    WindowTask task{.allocates = workload_->tasks[id].allocates, .scratch = workload_->tasks[id].scratch};
    for (size_t i = 0; i < tasks.size(); ++i)
      task.needs |= std::ranges::binary_search((*needs_)[id], window[i]) ? 1U << i : 0;
    std::map<TaskSet, int64_t> frees;
    for (const uint32_t storage : workload_->touches[id]) {
      if (last_places_[storage] < end) frees[users[storage]] += workload_->freed_bytes(storage);
    }
    task.frees.assign(frees.begin(), frees.end());
    tasks.push_back(std::move(task));
  }
  std::vector<uint32_t> best = ExactOrder(std::move(tasks), effort).Best(held_before_[first], peak_);
  if (best.empty()) return false;
  for (uint32_t& task : best) task = window[task];
  std::ranges::copy(best, window.begin());
  Measure(first, end);
  return true;
}

void WindowSearch::Lower(int64_t lower_bound, Effort& effort) {
  const size_t width = std::min(kWindow, order_.size());
  for (bool is_lowered = true; is_lowered && peak_ > lower_bound && !effort.is_spent();) {
    const size_t top = std::ranges::find(heights_, peak_) - heights_.begin();
    is_lowered = false;
    size_t tried = order_.size();
    for (const size_t before : {width / 2, width - 1 - width / 8, width / 8}) {
      const size_t first = std::min(top - std::min(top, before), order_.size() - width);
      if (!is_lowered && std::exchange(tried, first) != first)
        is_lowered = LowerWindow(first, first + width, effort);
    }
    peak_ = std::ranges::max(heights_);
    effort.Spend(heights_.size());
  }
}

}  // namespace graphkiln::planning
