#include "core/plan/packing/first_fit.h"

#include <algorithm>
#include <array>
#include <bit>

#include <absl/container/inlined_vector.h>

namespace graphkiln::packing {
namespace {

// Even the first try takes no more for an item, so that its cost is linear in the worst case.
constexpr int64_t kStepsPerItem = 10'000;
constexpr int64_t kStepsPerProbe = 6;

struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
};

// Sorted, and no two touch.
using Extents = absl::InlinedVector<Extent, 1>;

void AddExtent(Extents& extents, Extent added, Effort& effort) {
  auto* const first = std::ranges::lower_bound(extents, added.begin, {}, &Extent::end);
  auto* last = first;
  for (; last != extents.end() && last->begin <= added.end; ++last) {
    added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
  }
  effort.Spend(2 * kStepsPerProbe + (last == first + 1 ? 0 : (extents.end() - last) / 2));
  if (first == last) {
    extents.insert(first, added);
  } else {
    *first = added;
    extents.erase(first + 1, last);
  }
}

// What is taken, as a segment tree over the sections.
class Occupancy {
 public:
  explicit Occupancy(size_t sections) : leaves_(std::bit_ceil(sections)), spans_(2 * leaves_) {}

  int64_t Place(const Item& item, Effort& effort) {
    watched_.clear();
    ForEachSpan(item, [&](const Span& span, bool is_covered) {
      const Extents& extents = is_covered ? span.sometime : span.throughout;
      if (!extents.empty()) watched_.emplace_back(extents);
    });
    const int64_t offset = effort.is_spent() ? Top() : LowestGap(item.size, effort);
    ForEachSpan(item, [&](Span& span, bool is_covered) {
      // Without effort, gaps are given up. Extents then merge, and cost nothing to keep.
      const Extent extent{effort.is_spent() ? 0 : offset, offset + item.size};
      AddExtent(span.sometime, extent, effort);
      if (is_covered && &span < &spans_[leaves_]) AddExtent(span.throughout, extent, effort);
    });
    return offset;
  }

 private:
  struct Span {
    Extents throughout;  // Of the items that cover this span, and not its parent.
    Extents sometime;    // Of those, and of the items of all spans inside it.
  };

  // The largest spans that the item covers, and all spans around those.
  void ForEachSpan(const Item& item, auto visit) {
    const size_t first = leaves_ + item.first;
    const size_t end = leaves_ + item.end;
    for (size_t left = first, right = end; left < right; left /= 2, right /= 2) {
      if (left % 2 == 1) visit(spans_[left++], true);
      if (right % 2 == 1) visit(spans_[--right], true);
    }
    for (size_t width = 2, left = first / 2, right = (end - 1) / 2; left > 0;
         width *= 2, left /= 2, right /= 2) {
      const bool cuts_left = (first & (width - 1)) != 0;
      if (cuts_left) visit(spans_[left], false);
      if ((end & (width - 1)) != 0 && (!cuts_left || left != right)) visit(spans_[right], false);
    }
  }

  int64_t Top() const {
    int64_t top = 0;
    for (const std::span<const Extent> extents : watched_) top = std::max(top, extents.back().end);
    return top;
  }

  // The lists take turns to push the offset up, until none objects.
  int64_t LowestGap(int64_t size, Effort& effort) {
    int64_t offset = 0;
    for (size_t i = 0, agreed = 0; agreed < watched_.size();
         ++agreed, i = i + 1 == watched_.size() ? 0 : i + 1) {
      std::span<const Extent>& rest = watched_[i];
      size_t passed = 0;
      for (; passed < rest.size() && rest[passed].begin < offset + size; ++passed) {
        if (rest[passed].end <= offset) continue;
        offset = rest[passed].end;
        agreed = 0;
      }
      rest = rest.subspan(passed);
      effort.Spend(kStepsPerProbe + passed);
    }
    return offset;
  }

  size_t leaves_;
  std::vector<Span> spans_;  // The root is 1, and the halves of i are 2i and 2i + 1.
  std::vector<std::span<const Extent>> watched_;
};

Offsets FitInOrder(const Problem& problem, const std::vector<uint32_t>& order, Effort& effort) {
  Occupancy occupancy(problem.loads.size());
  Offsets offsets(order.size());
  for (const uint32_t i : order) offsets[i] = occupancy.Place(problem.items[i], effort);
  return offsets;
}

// The items that live through the fullest sections come first, since those have no room to waste.
std::vector<uint32_t> RankByContention(const Problem& problem, Measure measure) {
  const size_t sections = problem.loads.size();
  std::vector<int64_t> fullest(sections);  // A segment tree of maxima.
  fullest.insert(fullest.end(), problem.loads.begin(), problem.loads.end());
  for (size_t i = sections - 1; i > 0; --i) fullest[i] = std::max(fullest[2 * i], fullest[2 * i + 1]);
  std::vector<int64_t> contention;
  for (const Item& item : problem.items) {
    int64_t& most = contention.emplace_back();
    for (size_t left = sections + item.first, right = sections + item.end; left < right;
         left /= 2, right /= 2) {
      if (left % 2 == 1) most = std::max(most, fullest[left++]);
      if (right % 2 == 1) most = std::max(most, fullest[--right]);
    }
  }
  std::vector<uint32_t> order = Rank(problem, measure);
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t i) { return contention[i]; });
  return order;
}

std::vector<uint32_t> FirstOrder(const Problem& problem, size_t start) {
  if (start == 1) return Rank(problem, Measure::kSize);
  return RankByContention(problem, start == 0 ? Measure::kSize : static_cast<Measure>(start - 1));
}

}  // namespace

Offsets FirstFit(const Problem& problem, int64_t goal, Effort& effort) {
  std::array<std::vector<uint32_t>, 4> orders;
  Offsets best;
  int64_t best_height = INT64_MAX;
  for (size_t tries = 0; best_height > goal && (tries == 0 || !effort.is_spent()); ++tries) {
    std::vector<uint32_t>& order = orders[tries % orders.size()];
    if (order.empty()) order = FirstOrder(problem, tries);
    Offsets offsets = effort.Lend(tries == 0 ? kStepsPerItem * std::ssize(order) : effort.left(),
                                  [&](Effort& share) { return FitInOrder(problem, order, share); });
    std::ranges::stable_partition(order,
                                  [&](uint32_t i) { return offsets[i] + problem.items[i].size > goal; });
    if (const int64_t height = HeightOf(problem, offsets); height < best_height) {
      best = std::move(offsets);
      best_height = height;
    }
  }
  return best;
}

}  // namespace graphkiln::packing
