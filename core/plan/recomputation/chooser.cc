// A price on saved bytes makes the choice a minimum cut. Raising the price gives a ladder of choices, each
// dearer and smaller than the last; splitting the forward pass gives further ladders. A cut knows nothing of
// the peak, so every rung is played. Between two rungs, the early layers take the dearer one, since what they
// save is held the longest. If no rung fits, the lowest is changed one tensor at a time. If that fails
// too, the forward pass saves only some of what a rung needs, and sweeps make the rest again.
#include "core/plan/recomputation/chooser.h"

#include <cmath>

#include "core/plan/recomputation/joint_graph.h"
#include "core/plan/recomputation/offers.h"

namespace graphkiln::planning {
namespace {

// For a byte, in times that it takes to move one. At the lowest, only what costs nothing is recomputed.
constexpr double kLowestPrice = 0.625;
constexpr double kCheapPrice = 20;
constexpr double kHighestPrice = 5120;
constexpr double kPriceStep = 1.5;
constexpr size_t kMostParts = 128;
constexpr size_t kMostSweeps = 18;
constexpr int64_t kSmallAmongSaved = 16;  // So many times smaller than the largest, it is not worth a sweep.
constexpr size_t kBlendsToOffer = 8;
// For each of the workload's dependencies.
constexpr int64_t kStepsForCut = 4000;
constexpr int64_t kStepsForLowering = 100'000;
constexpr int64_t kStepsForLoweringEstimates = 20'000;
constexpr int64_t kStepsForTrimming = 20'000;

// Before kernels are formed, a peak is an estimate. One that is less than a tenth higher counts as no higher.
MemoryLimits WithMargin(MemoryLimits limits) {
  for (int64_t* bytes : {&limits.peak, &limits.halves.forward, &limits.halves.saved, &limits.halves.backward})
    *bytes += *bytes / 10;
  return limits;
}

int64_t Excess(const Outcome& outcome, const MemoryLimits& limits) {
  return limits.ExcessOf(outcome.peak, outcome.halves);
}

// Keeps the cheapest that fits, or else the closest.
void KeepBetter(Outcome& best, const Outcome& other, const MemoryLimits& limits) {
  if (std::pair(Excess(other, limits), other.cost) < std::pair(Excess(best, limits), best.cost)) best = other;
}

constexpr size_t NextParts(size_t parts) { return parts + (parts + 1) / 2; }

// The early layers take the dearer choice.
Choice Blended(Choice below, const Choice& above, size_t early_tasks) {
  std::copy_n(above.begin(), early_tasks, below.begin());
  return below;
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Workload& workload, const std::stop_token& stop)
      : joint_(graph, workload),
        costs_(workload.costs),
        size_(static_cast<int64_t>(workload.needs.item_count()) + 100),
        stop_(stop),
        effort_(INT64_MAX, stop),
        submitted_peak_(workload.peak),
        start_(joint_.Play(Choice(joint_.forward_size()), {}, effort_)) {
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

  Outcome Within(const MemoryLimits& limits, int64_t steps_for_lowering) {
    if (Excess(start_, limits) == 0) return start_;
    Outcome best = Lower(Search(limits, kLowestPrice), limits, steps_for_lowering);
    if (Excess(best, limits) > 0)
      KeepBetter(best, Lower(SearchSweeps(best, limits), limits, steps_for_lowering), limits);
    return Excess(best, limits) == 0 ? Trim(std::move(best), limits) : best;
  }

  // 1 allows what a plan without limits takes, and 0 the least that any rung does.
  MemoryLimits NarrowedToShare(MemoryLimits limits, double share) {
    const Outcome usual = NearlyFree();
    const auto between = [&](int64_t least, int64_t most) {
      return least + static_cast<int64_t>(share * static_cast<double>(most - least));
    };
    const int64_t lowest = Search({.peak = 0}, kLowestPrice).peak;
    limits.peak = std::min(limits.peak, between(lowest, usual.peak));
    limits.halves.saved =
        std::min(limits.halves.saved, between(tops_.front().halves.saved, usual.halves.saved));
    return limits;
  }

  void CollectOffers() {
    offers_.emplace(total_cost_);
    Note(start_);
  }
  std::vector<Offer> Offers() const { return offers_ ? offers_->Best() : std::vector<Offer>(); }

  // Kernels repeat what costs less than `price` for each byte that it saves. That cannot be undone later, and
  // may block a budget: a residual sum that is made again from all its terms keeps every earlier layer alive.
  // If so, they stop at the values that an unrestricted plan within the budget would save.
  KernelChoice InKernels(const std::optional<MemoryLimits>& limits, double price) {
    const Choice fusible = Allowed([&](uint32_t task) { return joint_.SuitsKernels(task); });
    const Outcome cheap = Rung(price, fusible).value_or(start_);
    if (!limits) return {joint_.RepeatsInKernels(cheap.choice)};

    Outcome preferred = std::exchange(start_, cheap);
    const Outcome with_cheap = Search(WithMargin(*limits), price);
    start_ = std::move(preferred);
    if (Excess(with_cheap, WithMargin(*limits)) == 0)
      return {.repeats = joint_.RepeatsInKernels(cheap.choice), .is_leanest = false};

    Outcome unrestricted = Search(*limits, price);
    if (Excess(with_cheap, *limits) <= Excess(unrestricted, *limits) + unrestricted.peak / 10)
      return {joint_.RepeatsInKernels(cheap.choice)};
    unrestricted = Lower(std::move(unrestricted), *limits, kStepsForLoweringEstimates);
    Choice choice = joint_.AllButSaved(unrestricted);
    for (size_t task = 0; task < choice.size(); ++task) choice[task] = choice[task] && cheap.choice[task];
    return {.repeats = joint_.RepeatsInKernels(choice), .is_leanest = Excess(unrestricted, *limits) > 0};
  }

 private:
  // The cheapest rung of any ladder that fits, or else the closest.
  Outcome Search(const MemoryLimits& limits, double lowest_price) {
    const auto fits = [&](const Outcome& outcome) { return Excess(outcome, limits) == 0; };
    Outcome best = start_;
    tops_.clear();
    if (fits(best)) return tops_.emplace_back(best);
    const auto consider = [&](const Outcome& outcome) { KeepBetter(best, outcome, limits); };
    const Choice all = Allowed([](uint32_t) { return true; });
    for (size_t parts = 1; parts <= kMostParts; parts = NextParts(parts))
      tops_.push_back(Climb(joint_.Split(all, parts), lowest_price, kHighestPrice, fits, consider));
    return best;
  }

  // The forward pass saves what crosses a few narrow places, and a sweep over each part makes what else a
  // choice would have saved there.
  Outcome SearchSweeps(const Outcome& lowest, const MemoryLimits& limits) {
    const Choice all = Allowed([](uint32_t) { return true; });
    std::optional<Outcome> best;
    tops_.push_back(lowest);
    for (const Outcome& base : tops_) {
      const Choice unsaved = joint_.AllButSaved(base);
      int64_t largest = 0;
      for (uint32_t task = 0; task < all.size(); ++task)
        largest = std::max(largest, all[task] && !unsaved[task] ? joint_.BytesOf(task) : 0);
      for (size_t parts = 1; parts <= kMostSweeps; parts = NextParts(parts)) {
        Choice choice = unsaved;
        Choice deferrable = joint_.Split(all, parts);
        for (uint32_t task = 0; task < all.size(); ++task) {
          choice[task] = choice[task] && (deferrable[task] || start_.choice[task]);
          deferrable[task] = deferrable[task] && joint_.BytesOf(task) * kSmallAmongSaved >= largest;
        }
        const Outcome outcome = Note(joint_.Play(choice, deferrable, effort_));
        if (!best) best = outcome;
        KeepBetter(*best, outcome, limits);
      }
    }
    return best.value_or(lowest);
  }

  Outcome Note(Outcome outcome) {
    if (offers_) offers_->Add({outcome.halves, outcome.cost});
    return outcome;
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
    return Note(joint_.Play(*choice, {}, effort_));
  }

  // Shows `consider` each rung up to the first that is past the goal, and blends of that with the one before.
  // Gives the last rung.
  Outcome Climb(const Choice& allowed, double price, double highest_price, auto is_past, auto consider) {
    Outcome below = start_;
    while (price <= highest_price && !effort_.is_spent()) {
      std::optional<Outcome> above = Rung(std::exchange(price, price * kPriceStep), allowed);
      if (!above) continue;
      consider(*above);
      for (size_t blend = 1; offers_ && blend < kBlendsToOffer && above->choice != below.choice; ++blend) {
        const size_t early_tasks = allowed.size() * blend / kBlendsToOffer;
        Note(joint_.Play(Blended(below.choice, above->choice, early_tasks), {}, effort_));
      }
      if (is_past(*above)) {
        Blend(below.choice, above->choice, is_past, consider);
        return *std::move(above);
      }
      below = *std::move(above);
    }
    return below;
  }

  void Blend(const Choice& below, const Choice& above, auto is_past, auto consider) {
    for (size_t low = 0, high = below.size(); high - low > 1;) {
      const size_t middle = (low + high) / 2;
      const Outcome outcome = joint_.Play(Blended(below, above, middle), {}, effort_);
      consider(outcome);
      (is_past(outcome) ? high : low) = middle;
    }
  }

  // Saves one tensor more or less, largest first, while that helps. A limit on the peak only says when to
  // stop, so the smallest peak that an error gives is found again when it is asked for.
  Outcome Lower(Outcome lowest, const MemoryLimits& limits, int64_t steps) {
    const auto strain_of = [&](const Outcome& outcome) {
      return std::pow(outcome.pressure, 1.0 / kPressurePower) * static_cast<double>(submitted_peak_) +
             static_cast<double>(limits.ExcessOfSaved(outcome.halves));
    };
    Effort effort(steps * size_, stop_);
    std::vector<uint32_t> tasks;
    for (uint32_t task = 0; task < joint_.forward_size(); ++task) {
      if (joint_.CanRepeat(task) && !start_.choice[task]) tasks.push_back(task);
    }
    std::ranges::stable_sort(tasks, std::greater(), [&](uint32_t task) { return joint_.BytesOf(task); });
    Choice choice = joint_.AllButSaved(lowest);
    double strain = strain_of(lowest);
    for (size_t next = 0, failures = 0;
         failures < tasks.size() && Excess(lowest, limits) > 0 && !effort.is_spent(); ++next) {
      const uint32_t task = tasks[next % tasks.size()];
      choice[task].flip();
      Outcome other = Note(joint_.Play(choice, lowest.deferrable, effort));
      if (strain_of(other) < strain) {
        strain = strain_of(other);
        failures = 0;
      } else {
        choice[task].flip();
        ++failures;
      }
      if (Excess(other, limits) < Excess(lowest, limits)) lowest = std::move(other);
    }
    return lowest;
  }

  // Saves after all what still fits: what sweeps make, from the last since that shortens them, and then the
  // dearest.
  Outcome Trim(Outcome outcome, const MemoryLimits& limits) {
    std::vector<uint32_t> deferred;
    std::vector<uint32_t> chosen;
    for (uint32_t task = joint_.forward_size(); task-- > 0;) {
      if (outcome.choice[task] && joint_.CostToRepeat(task) > 0) chosen.push_back(task);
      if (!outcome.choice[task] && !outcome.deferrable.empty() && outcome.deferrable[task])
        deferred.push_back(task);
    }
    std::ranges::stable_sort(chosen, std::greater(),
                             [&](uint32_t task) { return joint_.CostToRepeat(task); });
    return effort_.Lend(kStepsForTrimming * size_, [&](Effort& share) {
      const auto try_saving = [&](uint32_t task) {
        Choice choice = outcome.choice;
        Choice deferrable = outcome.deferrable;
        choice[task] = false;
        if (!deferrable.empty()) deferrable[task] = false;
        if (share.is_spent()) return;
        if (Outcome other = joint_.Play(choice, deferrable, share);
            Excess(other, limits) == 0 && other.cost <= outcome.cost)
          outcome = std::move(other);
      };
      std::ranges::for_each(deferred, try_saving);
      for (const uint32_t task : chosen) {
        if (outcome.choice[task]) try_saving(task);
      }
      return std::move(outcome);
    });
  }

  JointGraph joint_;
  CostModel costs_;
  int64_t size_;
  std::stop_token stop_;
  Effort effort_;
  int64_t submitted_peak_;
  Outcome start_;  // Nothing is recomputed but what the caller prefers.
  double total_cost_ = 0;
  std::vector<Outcome> tops_;  // Of the latest search: the last rung of each ladder.
  std::optional<OfferList> offers_;
};

}  // namespace

Recomputation ChooseRecomputation(const Graph& graph, const Workload& workload, const PlanOptions& options,
                                  const std::stop_token& stop) {
  Chooser chooser(graph, workload, stop);
  std::optional<MemoryLimits> limits = options.Limits();
  if (options.saved_share < 1)
    limits = chooser.NarrowedToShare(limits.value_or(MemoryLimits()), options.saved_share);
  if (!limits) return {chooser.NearlyFree().order};
  if (options.half_limits) chooser.CollectOffers();
  Outcome outcome =
      chooser.Within(*limits, options.is_thorough ? kStepsForLowering : kStepsForLoweringEstimates);
  return {std::move(outcome.order), chooser.Offers()};
}

KernelChoice ChooseInKernels(const Graph& graph, const Workload& workload,
                             const std::optional<MemoryLimits>& limits, const std::stop_token& stop) {
  return Chooser(graph, workload, stop).InKernels(limits, std::max(workload.costs.saved_byte, kLowestPrice));
}

}  // namespace graphkiln::planning
