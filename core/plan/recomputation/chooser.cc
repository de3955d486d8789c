// A price on saved bytes makes the choice a minimum cut. Raising the price gives a ladder of choices, each
// dearer and smaller than the last; splitting the forward pass gives further ladders. A cut knows nothing of
// the peak, so every rung is played. Between two rungs, the early layers take the dearer one, since what they
// save is held the longest. If no rung fits, the lowest is changed one tensor at a time.
#include "core/plan/recomputation/chooser.h"

#include "core/plan/recomputation/joint_graph.h"

namespace graphkiln::planning {
namespace {

// In nanoseconds for a byte. At the lowest, only what costs nothing is recomputed.
constexpr double kLowestPrice = 1.0 / 32;
constexpr double kHighestPrice = 256;
constexpr double kPriceStep = 1.5;
constexpr size_t kMostParts = 128;
// For each of the workload's dependencies.
constexpr int64_t kStepsForCut = 4000;
constexpr int64_t kStepsForLowering = 100'000;
constexpr int64_t kStepsForTrimming = 20'000;

class Chooser {
 public:
  Chooser(const Graph& graph, const Workload& workload, const std::stop_token& stop)
      : joint_(graph, workload),
        size_(static_cast<int64_t>(workload.needs.item_count()) + 100),
        effort_(INT64_MAX, stop),
        start_(joint_.Play(Choice(joint_.forward_size()), effort_)) {
    for (const Task& task : workload.tasks)
      total_cost_ += task.is_optional ? 0 : static_cast<double>(task.cost);
    if (!joint_.has_preferences()) return;
    const Choice free = Allowed([&](uint32_t task) { return joint_.CostToRepeat(task) == 0; });
    if (std::optional<Outcome> preferred = Rung(1, free)) start_ = *std::move(preferred);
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
    Climb(cheap, 1, is_too_dear, consider);
    return best;
  }

  Outcome Within(int64_t budget) {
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
      Climb(joint_.Split(all, parts), kHighestPrice, fits, consider);
    if (!fits(best))
      best =
          effort_.Lend(kStepsForLowering * size_, [&](Effort& share) { return Lower(best, budget, share); });
    return fits(best) ? Trim(std::move(best), budget) : best;
  }

 private:
  Choice Allowed(auto passes) const {
    Choice allowed(joint_.forward_size());
    for (uint32_t task = 0; task < allowed.size(); ++task)
      allowed[task] = joint_.CanRepeat(task) && passes(task);
    return allowed;
  }

  std::optional<Outcome> Rung(double price, Choice allowed) {
    for (size_t task = 0; task < allowed.size(); ++task) allowed[task] = allowed[task] || start_.choice[task];
    std::optional<Choice> choice = effort_.Lend(
        kStepsForCut * size_, [&](Effort& share) { return joint_.CheapestAt(price, allowed, share); });
    if (!choice) return std::nullopt;
    for (size_t task = 0; task < allowed.size(); ++task)
      (*choice)[task] = (*choice)[task] || start_.choice[task];
    return joint_.Play(*choice, effort_);
  }

  // Shows `consider` each rung up to the first that is past the goal, and blends of that with the one before.
  void Climb(const Choice& allowed, double highest_price, auto is_past, auto consider) {
    Outcome below = start_;
    double price = kLowestPrice;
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
  Outcome Lower(Outcome lowest, int64_t budget, Effort& effort) const {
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
  int64_t size_;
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

}  // namespace graphkiln::planning
