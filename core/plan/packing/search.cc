// Each item that is left has a lowest offset, and a section's floor is the lowest among its items. A decision
// takes one section, and asks which item lies on its floor: one of the candidates, or none.
//
// A dead end yields a conflict: a set of items that cannot be packed from their lowest offsets. The search
// jumps back over decisions that raised none of them. It restarts often, and sections where it has failed
// are decided earlier.
#include "core/plan/packing/search.h"

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <numeric>
#include <random>

namespace graphkiln::packing {
namespace {

constexpr int64_t kFailuresPerRun = 256;
constexpr int64_t kNoFloor = 2 * kMaxTotalSize;

using ItemSet = std::bitset<kMaxSearchedItems>;

// 1, 1, 2, 1, 1, 2, 4, ..., which is within a logarithm of the best fixed length for a run.
int64_t Luby(uint64_t run) {
  while (!std::has_single_bit(run + 1)) run -= std::bit_floor(run) - 1;
  return static_cast<int64_t>((run + 1) / 2);
}

class Searcher {
 public:
  Searcher(const Problem& problem, int64_t capacity, Effort& effort)
      : problem_(problem),
        items_(problem.items),
        capacity_(capacity),
        effort_(effort),
        ranks_(items_.size()),
        failures_(problem.loads.size(), 1) {}

  Finding Run(const std::vector<uint32_t>& order, int64_t failures_left) {
    for (uint32_t i = 0; i < order.size(); ++i) ranks_[order[i]] = i;
    lowest_.assign(items_.size(), 0);
    left_ = order;
    loads_ = problem_.loads;
    decisions_.clear();
    raised_.clear();
    while (!left_.empty()) {
      if (failures_left == 0 || effort_.is_spent()) return {};
      std::optional<ItemSet> conflict = FindFloors();
      if (!conflict) {
        decisions_.push_back(Decide(ChooseSection()));
      } else if (--failures_left; !JumpBack(*conflict)) {
        return {.is_impossible = true};
      }
      TakeBranch(decisions_.back());
    }
    return {lowest_};
  }

 private:
  struct Decision {
    uint32_t section = 0;
    std::vector<uint32_t> candidates;
    size_t branch = 0;  // The candidate on the floor. One past the last stands for none.
    bool has_slack = false;
    size_t first_raised = 0;
    ItemSet conflict;  // Of the branches that have failed.
  };

  ItemSet ItemsIn(uint32_t section) const {
    ItemSet set;
    for (const uint32_t i : left_) set[i] = items_[i].Meets(section, section + 1);
    return set;
  }

  std::optional<ItemSet> FindFloors() {
    floors_.assign(loads_.size(), kNoFloor);
    effort_.Spend(4 * loads_.size() + 8 * left_.size());
    for (const uint32_t i : left_) {
      const int64_t lowest = lowest_[i];
      if (lowest + items_[i].size > capacity_) return ItemSet().set(i);
      for (int64_t& floor : FloorsUnder(items_[i])) floor = std::min(floor, lowest);
      effort_.Spend(items_[i].width());
    }
    for (uint32_t section = 0; section < loads_.size(); ++section) {
      if (loads_[section] == 0 || floors_[section] + loads_[section] <= capacity_) continue;
      ++failures_[section];
      return ItemsIn(section);
    }
    return std::nullopt;
  }

  std::span<int64_t> FloorsUnder(const Item& item) { return {&floors_[item.first], item.width()}; }
  bool HasSlack(uint32_t section) const { return floors_[section] + loads_[section] < capacity_; }

  // Counts each section's candidates. It is blocked if something might yet go under one of them.
  void CountCandidates() {
    counts_.assign(loads_.size() + 1, 0);
    blocked_.assign(loads_.size(), 0);
    for (const uint32_t i : left_) {
      const Item& item = items_[i];
      const auto level = std::ranges::count(FloorsUnder(item), lowest_[i]);
      if (std::cmp_equal(level, item.width())) {
        ++counts_[item.first];
        --counts_[item.end];
      } else if (level > 0) {
        for (uint32_t s = item.first; s < item.end; ++s) blocked_[s] += floors_[s] == lowest_[i] ? 1 : 0;
      }
    }
    std::partial_sum(counts_.begin(), counts_.end(), counts_.begin());
  }

  // One that leaves no choice, or else the lowest, with the fewest choices for its failures.
  uint32_t ChooseSection() {
    CountCandidates();
    uint32_t best = 0;
    std::pair<int64_t, double> best_key(kNoFloor, 0);
    for (uint32_t section = 0; section < loads_.size(); ++section) {
      if (loads_[section] == 0 || blocked_[section] > 0) continue;
      const int choices = counts_[section] + (HasSlack(section) ? 1 : 0);
      if (choices == 1) return section;
      if (const std::pair key(floors_[section], choices / failures_[section]); key < best_key) {
        best = section;
        best_key = key;
      }
    }
    return best;
  }

  // How well it fits between its neighbours: against their walls, and level with their floors.
  int Snugness(uint32_t i) const {
    int points = 0;
    for (const uint32_t side : {items_[i].first - 1, items_[i].end}) {
      const int64_t floor = side < floors_.size() ? floors_[side] : kNoFloor;
      points += (floor != lowest_[i] ? 1 : 0) + (floor == lowest_[i] + items_[i].size ? 1 : 0);
    }
    return points / 2;
  }

  Decision Decide(uint32_t section) {
    Decision decision{.section = section, .has_slack = HasSlack(section), .first_raised = raised_.size()};
    std::vector<uint32_t>& candidates = decision.candidates;
    for (const uint32_t i : left_) {
      if (lowest_[i] == floors_[section] && items_[i].Meets(section, section + 1)) candidates.push_back(i);
    }
    std::ranges::sort(candidates, {}, [&](uint32_t i) { return std::pair(-Snugness(i), ranks_[i]); });
    if (random_() % 5 == 0) std::swap(candidates[0], candidates[random_() % candidates.size()]);
    return decision;
  }

  void Raise(uint32_t i, int64_t offset) {
    if (lowest_[i] < offset) raised_.emplace_back(i, std::exchange(lowest_[i], offset));
  }

  void AddLoad(const Item& item, int64_t size) {
    for (uint32_t section = item.first; section < item.end; ++section) loads_[section] += size;
  }

  void TakeBranch(const Decision& decision) {
    if (decision.branch == decision.candidates.size()) return LeaveFloorEmpty(decision.candidates);
    const uint32_t placed = decision.candidates[decision.branch];
    const Item& item = items_[placed];
    std::erase(left_, placed);
    AddLoad(item, -item.size);
    for (const uint32_t i : left_) {
      if (items_[i].Meets(item.first, item.end)) Raise(i, lowest_[placed] + item.size);
    }
  }

  // The lowest of them then rests on some other item, or it could sink to the floor after all.
  void LeaveFloorEmpty(const std::vector<uint32_t>& candidates) {
    ItemSet is_candidate;
    uint32_t first = UINT32_MAX;
    uint32_t end = 0;
    for (const uint32_t i : candidates) {
      is_candidate.set(i);
      first = std::min(first, items_[i].first);
      end = std::max(end, items_[i].end);
    }
    int64_t top = capacity_;
    for (const uint32_t i : left_) {
      if (!is_candidate[i] && items_[i].Meets(first, end)) top = std::min(top, lowest_[i] + items_[i].size);
    }
    for (const uint32_t i : candidates) Raise(i, top);
  }

  // Returns whether the branch had raised an item of the conflict.
  bool UndoBranch(const Decision& decision, const ItemSet& conflict) {
    bool is_to_blame = false;
    for (; raised_.size() > decision.first_raised; raised_.pop_back()) {
      lowest_[raised_.back().first] = raised_.back().second;
      is_to_blame = is_to_blame || conflict[raised_.back().first];
    }
    if (decision.branch < decision.candidates.size()) {
      const uint32_t placed = decision.candidates[decision.branch];
      left_.push_back(placed);
      AddLoad(items_[placed], items_[placed].size);
    }
    return is_to_blame;
  }

  // Skips a candidate that is just like one before it.
  bool NextBranch(Decision& decision) const {
    const auto shape = [&](uint32_t i) { return std::tie(items_[i].first, items_[i].end, items_[i].size); };
    const std::span<const uint32_t> candidates = decision.candidates;
    while (++decision.branch < candidates.size()) {
      const auto tried = candidates.first(decision.branch);
      if (std::ranges::count(tried, shape(candidates[decision.branch]), shape) == 0) return true;
    }
    return decision.branch == candidates.size() && decision.has_slack;
  }

  // To the latest decision that is to blame and has a branch left. False if there is none.
  bool JumpBack(ItemSet conflict) {
    for (; !decisions_.empty(); decisions_.pop_back()) {
      Decision& decision = decisions_.back();
      if (!UndoBranch(decision, conflict)) continue;
      decision.conflict |= conflict;
      if (NextBranch(decision)) return true;
      conflict = decision.conflict;
      for (const uint32_t i : decision.candidates) conflict.set(i);
      if (!decision.has_slack) conflict |= ItemsIn(decision.section);
    }
    return false;
  }

  const Problem& problem_;
  const std::vector<Item>& items_;
  int64_t capacity_;
  Effort& effort_;
  std::mt19937_64 random_;

  // By item.
  std::vector<uint32_t> ranks_;
  Offsets lowest_;
  // By section, of the items that are left.
  std::vector<int64_t> loads_;
  std::vector<int64_t> floors_;
  std::vector<int> counts_;
  std::vector<int> blocked_;
  std::vector<double> failures_;

  std::vector<uint32_t> left_;
  std::vector<Decision> decisions_;
  std::vector<std::pair<uint32_t, int64_t>> raised_;  // Items, and the lowest offsets that they had.
};

}  // namespace

Finding Search(const Problem& problem, int64_t capacity, Effort& effort) {
  const std::array orders = {Rank(problem, Measure::kSize), Rank(problem, Measure::kWidth),
                             Rank(problem, Measure::kArea)};
  Searcher searcher(problem, capacity, effort);
  for (uint64_t run = 1; !effort.is_spent(); ++run) {
    Finding finding = searcher.Run(orders[run % orders.size()], kFailuresPerRun * Luby(run));
    if (finding.offsets || finding.is_impossible) return finding;
  }
  return {};
}

}  // namespace graphkiln::packing
