#include "core/plan/packing/problem.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace graphkiln::packing {

Problem Reduce(std::span<const Buffer> buffers) {
  Problem problem;
  std::vector<Item>& items = problem.items;
  int64_t unit = 0;
  for (uint32_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].size == 0 || buffers[i].lower >= buffers[i].upper) continue;
    items.push_back({.size = buffers[i].size, .buffer = i});
    unit = std::gcd(unit, buffers[i].size);
  }
  problem.unit = std::max<int64_t>(unit, 1);
  std::ranges::stable_sort(items, {}, [&](const Item& item) {
    return std::tie(buffers[item.buffer].lower, buffers[item.buffer].upper, buffers[item.buffer].size);
  });
  std::vector<std::pair<int64_t, uint32_t>> ends;
  ends.reserve(items.size());
  for (const Item& item : items) ends.emplace_back(buffers[item.buffer].upper, ends.size());
  std::ranges::sort(ends);

  int64_t live = 0;
  auto next = items.begin();
  for (const auto& [time, ending] : ends) {
    const auto first_new = next;
    for (; next != items.end() && buffers[next->buffer].lower < time; ++next) {
      next->first = problem.loads.size();
      next->size /= problem.unit;
      live += next->size;
    }
    if (next != first_new) problem.loads.push_back(live);
    problem.load = std::max(problem.load, live);
    items[ending].end = problem.loads.size();
    live -= items[ending].size;
  }
  return problem;
}

int64_t HeightOf(const Problem& problem, const Offsets& offsets) {
  int64_t height = 0;
  for (size_t i = 0; i < offsets.size(); ++i) height = std::max(height, offsets[i] + problem.items[i].size);
  return height;
}

std::vector<uint32_t> Rank(const Problem& problem, Measure measure) {
  std::vector<uint32_t> order(problem.items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t i) {
    const Item& item = problem.items[i];
    const auto size = static_cast<double>(item.size);
    if (measure == Measure::kSize) return std::pair(size, 0.0);
    return std::pair(item.width() * (measure == Measure::kArea ? size : 1.0), size);
  });
  return order;
}

}  // namespace graphkiln::packing
