// A price on saved bytes makes the choice a minimum cut. Raising the price gives a ladder of choices, each
// dearer and smaller than the last; splitting the forward pass gives further ladders. A cut knows nothing of
// the peak, so every rung is played. Between two rungs, the early layers take the dearer one, since what they
// save is held the longest. If no rung fits, the lowest is changed one tensor at a time.
#include "core/plan/recomputation/chooser.h"

#include "core/plan/recomputation/joint_graph.h"

namespace graphkiln::planning {
namespace {

// For a byte, in times that it takes to move one. At the lowest, only what costs nothing is recomputed.
constexpr double kLowestPrice = 0.625;
constexpr double kCheapPrice = 20;
constexpr double kHighestPrice = 5120;
constexpr double kPriceStep = 1.5;
constexpr size_t kMostParts = 128;
// For each of the workload's dependencies.
constexpr int64_t kStepsForCut = 4000;
constexpr int64_t kStepsForLowering = 100'000;
constexpr int64_t kStepsForLoweringEstimates = 20'000;
constexpr int64_t kStepsForTrimming = 20'000;

// Before kernels are formed, a peak is an estimate. One that is less than a tenth higher counts as no higher.
int64_t WithMargin(int64_t bytes) {
  return bytes + std::min(bytes / 10, INT64_MAX - std::max<int64_t>(bytes, 0));
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Workload& workload, const std::stop_token& stop)
      : joint_(graph, workload),
        costs_(workload.costs),
        size_(static_cast<int64_t>(workload.needs.item_count()) + 100),
        stop_(stop),
        effort_(INT64_MAX, stop),
        start_(joint_.Play(Choice(joint_.forward_size()), effort_)) {
    for (const Task& task : workload.tasks)
      total_cost_ += task.is_optional ? 0 : static_cast<double>(task.cost);
    if (!joint_.has_preferences()) return;
    const Choice free = Allowed([&](uint32_t task) { return joint_.CostToRepeat(task) == 0; });
    if (std::optional<Outcome> preferred = Rung(kCheapPrice, free)) start_ = *std::move(preferred);
  }

  // What is saved counts beside the peak: it stays while other graphs of the same step run.
  Outcome NearlyFree() {
    const auto is_too_dear = [&](const Outcome& outcome) {
      return static_cast<double>(outcome.cost) > kNearlyFree * total_cost_;
    };
    const Choice cheap = Allowed([&](uint32_t task) { return !joint_.IsCostly(task); });
    Outcome best = start_;
    const auto consider = [&](const Outcome& outcome) {
      if (!is_too_dear(outcome) && outcome.peak <= start_.peak &&
          outcome.peak + outcome.saved_bytes < best.peak + best.saved_bytes)
        best = outcome;
    };
    Climb(cheap, kLowestPrice, kCheapPrice, is_too_dear, consider);
    return best;
  }

  Outcome Within(int64_t budget) {
    if (start_.peak <= budget) return start_;
    Outcome best = Lower(Search(budget, kLowestPrice), budget, kStepsForLowering);
    return best.peak <= budget ? Trim(std::move(best), budget) : best;
  }

  // Kernels repeat what costs less than `price` for each byte that it saves. That cannot be undone later, and
  // may block a budget: a residual sum that is made again from all its terms keeps every earlier layer alive.
  // If so, they stop at the values that an unrestricted plan within the budget would save.
  KernelChoice InKernels(std::optional<int64_t> budget, double price) {
    const Choice fusible = Allowed([&](uint32_t task) { return joint_.SuitsKernels(task); });
    const Outcome cheap = Rung(price, fusible).value_or(start_);
    if (!budget) return {joint_.RepeatsInKernels(cheap.choice)};

    Outcome preferred = std::exchange(start_, cheap);
    const int64_t peak_with_cheap = Search(WithMargin(*budget), price).peak;
    start_ = std::move(preferred);
    if (peak_with_cheap <= WithMargin(*budget))
      return {.repeats = joint_.RepeatsInKernels(cheap.choice), .is_leanest = false};

    Outcome unrestricted = Search(*budget, price);
    if (peak_with_cheap <= WithMargin(unrestricted.peak)) return {joint_.RepeatsInKernels(cheap.choice)};
    unrestricted = Lower(std::move(unrestricted), *budget, kStepsForLoweringEstimates);
    Choice choice = joint_.AllButSaved(unrestricted);
    for (size_t task = 0; task < choice.size(); ++task) choice[task] = choice[task] && cheap.choice[task];
    return {.repeats = joint_.RepeatsInKernels(choice), .is_leanest = unrestricted.peak > *budget};
  }

 private:
  // The cheapest rung of any ladder that fits, or else the lowest.
  Outcome Search(int64_t budget, double lowest_price) {
    const auto fits = [&](const Outcome& outcome) { return outcome.peak <= budget; };
    const auto rank = [&](const Outcome& outcome) {
      return std::pair(std::max(outcome.peak, budget), outcome.cost);
    };
    Outcome best = start_;
    if (fits(best)) return best;
    const auto consider = [&](const Outcome& outcome) {
      if (rank(outcome) < rank(best)) best = outcome;
    };
    const Choice all = Allowed([](uint32_t) { return true; });
    for (size_t parts = 1; parts <= kMostParts; parts += (parts + 1) / 2)
      Climb(joint_.Split(all, parts), lowest_price, kHighestPrice, fits, consider);
    return best;
  }

  Choice Allowed(auto passes) const {
    Choice allowed(joint_.forward_size());
    for (uint32_t task = 0; task < allowed.size(); ++task)
      allowed[task] = joint_.CanRepeat(task) && passes(task);
    return allowed;
  }

  std::optional<Outcome> Rung(double price, Choice allowed) {
    for (size_t task = 0; task < allowed.size(); ++task) allowed[task] = allowed[task] || start_.choice[task];
    std::optional<Choice> choice = effort_.Lend(kStepsForCut * size_, [&](Effort& share) {
      return joint_.CheapestAt(costs_.Traffic(price), allowed, share);
    });
    if (!choice) return std::nullopt;
    for (size_t task = 0; task < allowed.size(); ++task)
      (*choice)[task] = (*choice)[task] || start_.choice[task];
    return joint_.Play(*choice, effort_);
  }

  // Shows `consider` each rung up to the first that is past the goal, and blends of that with the one before.
  void Climb(const Choice& allowed, double price, double highest_price, auto is_past, auto consider) {
    Outcome below = start_;
    while (price <= highest_price && !effort_.is_spent()) {
      std::optional<Outcome> above = Rung(std::exchange(price, price * kPriceStep), allowed);
      if (!above) continue;
      consider(*above);
      if (is_past(*above)) return Blend(below.choice, above->choice, is_past, consider);
      below = *std::move(above);
    }
  }

  void Blend(const Choice& below, const Choice& above, auto is_past, auto consider) {
    for (int64_t low = 0, high = std::ssize(below); high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      Choice choice = below;
      std::copy_n(above.begin(), middle, choice.begin());
      const Outcome outcome = joint_.Play(choice, effort_);
      consider(outcome);
      (is_past(outcome) ? high : low) = middle;
    }
  }

  // Saves one tensor more or less, largest first, while that helps. The budget only says when to stop, so the
  // smallest peak that an error gives is found again when it is asked for.
  Outcome Lower(Outcome lowest, int64_t budget, int64_t steps) const {
    Effort effort(steps * size_, stop_);
    std::vector<uint32_t> tasks;
    for (uint32_t task = 0; task < joint_.forward_size(); ++task) {
      if (joint_.CanRepeat(task) && !start_.choice[task]) tasks.push_back(task);
    }
    std::ranges::stable_sort(tasks, std::greater(), [&](uint32_t task) { return joint_.BytesOf(task); });
    Choice choice = joint_.AllButSaved(lowest);
    double pressure = lowest.pressure;
    for (size_t next = 0, failures = 0; failures < tasks.size() && lowest.peak > budget && !effort.is_spent();
         ++next) {
      const uint32_t task = tasks[next % tasks.size()];
      choice[task].flip();
      Outcome other = joint_.Play(choice, effort);
      if (other.pressure < pressure) {
        pressure = other.pressure;
        failures = 0;
      } else {
        choice[task].flip();
        ++failures;
      }
      if (other.peak < lowest.peak) lowest = std::move(other);
    }
    return lowest;
  }

  // Saves after all what still fits, dearest first.
  Outcome Trim(Outcome outcome, int64_t budget) {
    std::vector<uint32_t> tasks;
    for (uint32_t task = joint_.forward_size(); task-- > 0;) {
      if (outcome.choice[task] && joint_.CostToRepeat(task) > 0) tasks.push_back(task);
    }
    std::ranges::stable_sort(tasks, std::greater(), [&](uint32_t task) { return joint_.CostToRepeat(task); });
    return effort_.Lend(kStepsForTrimming * size_, [&](Effort& share) {
      for (const uint32_t task : tasks) {
        if (share.is_spent() || !outcome.choice[task]) continue;
        Choice choice = outcome.choice;
        choice[task] = false;
        if (Outcome other = joint_.Play(choice, share); other.peak <= budget) outcome = std::move(other);
      }
      return std::move(outcome);
    });
  }

  JointGraph joint_;
  CostModel costs_;
  int64_t size_;
  std::stop_token stop_;
  Effort effort_;
  Outcome start_;  // Nothing is recomputed but what the caller prefers.
  double total_cost_ = 0;
};

}  // namespace

std::vector<uint32_t> ChooseRecomputation(const Graph& graph, const Workload& workload,
                                          std::optional<int64_t> budget, const std::stop_token& stop) {
  Chooser chooser(graph, workload, stop);
  return budget ? chooser.Within(*budget).order : chooser.NearlyFree().order;
}

KernelChoice ChooseInKernels(const Graph& graph, const Workload& workload, std::optional<int64_t> budget,
                             const std::stop_token& stop) {
  return Chooser(graph, workload, stop).InKernels(budget, std::max(workload.costs.saved_byte, kLowestPrice));
}

}  // namespace graphkiln::planning
