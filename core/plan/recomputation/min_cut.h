// The cheapest cut between two vertices, by Dinic's maximum flow.
#pragma once

#include <optional>
#include <vector>

#include "core/plan/effort.h"
#include "core/plan/lists.h"

namespace graphkiln::planning {

class FlowNetwork {
 public:
  static constexpr uint32_t kSource = 0;
  static constexpr uint32_t kSink = 1;
  // Every path has an edge below it, and their sum is too.
  static constexpr int64_t kUnlimited = int64_t{1} << 62U;

  explicit FlowNetwork(size_t vertices) : vertices_(vertices) {}

  void AddEdge(uint32_t from, uint32_t to, int64_t capacity);

  // By vertex: whether it is on the source's side, which is as small as it can be. Ask once.
  std::optional<std::vector<bool>> Cut(Effort& effort);

 private:
  // The reverse of arc i is arc i ^ 1.
  struct Arc {
    uint32_t to = 0;
    int64_t room = 0;
  };

  bool FindLevels(const Lists& arcs_from);
  void Saturate(const Lists& arcs_from, Effort& effort);
  size_t Push(std::span<const uint32_t> path);

  size_t vertices_;
  std::vector<Arc> arcs_;
  Lists tails_;                   // By arc.
  std::vector<uint32_t> levels_;  // One more than the distance from the source, or 0.
};

}  // namespace graphkiln::planning
