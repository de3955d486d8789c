#include "core/plan/recomputation/min_cut.h"

namespace graphkiln::planning {

void FlowNetwork::AddEdge(uint32_t from, uint32_t to, int64_t capacity) {
  arcs_.insert(arcs_.end(), {{to, capacity}, {from, 0}});
  for (const uint32_t tail : {from, to}) {
    tails_.Add(tail);
    tails_.Close();
  }
}

// Paths of every length are saturated in one phase, since the sink is near to most vertices.
bool FlowNetwork::FindLevels(const Lists& arcs_from) {
  levels_.assign(vertices_, 0);
  levels_[kSource] = 1;
  std::vector<uint32_t> queue = {kSource};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const uint32_t i : arcs_from[queue[next]]) {
      const Arc& arc = arcs_[i];
      if (arc.room == 0 || levels_[arc.to] > 0) continue;
      levels_[arc.to] = levels_[queue[next]] + 1;
      if (arc.to != kSink) queue.push_back(arc.to);
    }
  }
  return levels_[kSink] > 0;
}

// Gives how much of the path still has room.
size_t FlowNetwork::Push(std::span<const uint32_t> path) {
  const auto narrowest = std::ranges::min_element(path, {}, [&](uint32_t i) { return arcs_[i].room; });
  const int64_t flow = arcs_[*narrowest].room;
  for (const uint32_t i : path) {
    arcs_[i].room -= flow;
    arcs_[i ^ 1U].room += flow;
  }
  return narrowest - path.begin();
}

void FlowNetwork::Saturate(const Lists& arcs_from, Effort& effort) {
  std::vector<uint32_t> tried(vertices_);
  std::vector<uint32_t> path;
  while (!effort.is_spent()) {
    const uint32_t vertex = path.empty() ? kSource : arcs_[path.back()].to;
    if (vertex == kSink) {
      effort.Spend(2 * path.size());
      path.resize(Push(path));
    } else if (tried[vertex] < arcs_from[vertex].size()) {
      const uint32_t i = arcs_from[vertex][tried[vertex]];
      const uint32_t to = arcs_[i].to;
      const bool leads_on =
          to == kSink || (levels_[to] == levels_[vertex] + 1 && tried[to] < arcs_from[to].size());
      if (arcs_[i].room > 0 && leads_on) {
        path.push_back(i);
      } else {
        ++tried[vertex];
      }
    } else if (path.empty()) {
      return;
    } else {
      path.pop_back();
    }
  }
}

std::optional<std::vector<bool>> FlowNetwork::Cut(Effort& effort) {
  const Lists arcs_from = tails_.Inverse(vertices_);
  while (FindLevels(arcs_from)) {
    effort.Spend(6 * arcs_.size());
    if (effort.is_spent()) return std::nullopt;
    Saturate(arcs_from, effort);
  }
  return std::vector<bool>(levels_.begin(), levels_.end());
}

}  // namespace graphkiln::planning
