#include "core/plan/packing/packer.h"

#include "core/plan/packing/first_fit.h"
#include "core/plan/packing/search.h"

namespace graphkiln::packing {
namespace {

// In the problem's unit.
struct Progress {
  Offsets offsets;
  int64_t height = 0;
  int64_t lower_bound = 0;
};

// Asks for the goal first, and then halves the gap between the best height and the last failure.
void SearchDownwards(const Problem& problem, int64_t goal, Effort& effort, Progress& progress) {
  int64_t untried = goal;
  for (int64_t capacity = goal; untried < progress.height && !effort.is_spent();
       capacity = untried + (progress.height - untried) / 2) {
    const int64_t steps = capacity == goal ? effort.left() - effort.left() / 4 : effort.left() / 3 + 1;
    Finding finding = effort.Lend(steps, [&](Effort& share) { return Search(problem, capacity, share); });
    if (finding.offsets) {
      progress.offsets = *std::move(finding.offsets);
      progress.height = HeightOf(problem, progress.offsets);
    } else {
      untried = capacity + 1;
      if (finding.is_impossible) progress.lower_bound = untried;
    }
  }
}

}  // namespace

Packing Pack(std::span<const Buffer> buffers, const Options& options) {
  const Problem problem = Reduce(buffers);
  Packing packing{.offsets = std::vector<int64_t>(buffers.size())};
  if (problem.items.empty()) return packing;

  const int64_t goal = std::max(options.capacity.value_or(0) / problem.unit, problem.load);
  const bool is_small = problem.items.size() <= kMaxSearchedItems;
  Effort effort(options.effort, options.stop);
  // Forty tries or so. They get little further after that, where a search does.
  const int64_t steps_for_small = std::min(options.effort / 2, 20'000 * std::ssize(problem.items));
  Progress progress{.lower_bound = problem.load};
  progress.offsets = effort.Lend(is_small ? steps_for_small : options.effort,
                                 [&](Effort& share) { return FirstFit(problem, goal, share); });
  progress.height = HeightOf(problem, progress.offsets);
  if (is_small) SearchDownwards(problem, goal, effort, progress);

  for (size_t i = 0; i < problem.items.size(); ++i)
    packing.offsets[problem.items[i].buffer] = progress.offsets[i] * problem.unit;
  packing.height = progress.height * problem.unit;
  packing.load = problem.load * problem.unit;
  packing.lower_bound = progress.lower_bound * problem.unit;
  return packing;
}

}  // namespace graphkiln::packing
