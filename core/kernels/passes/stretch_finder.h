// Finds stretches of primitives, such as an MLP with its gradients, that treat each row of a batch by itself
// and are much wider inside than at their ends.
#pragma once

#include <stop_token>

#include "core/kernels/passes/row_axes.h"

namespace graphkiln::kernels {

struct Stretch {
  // Its share of the forward or of the backward pass, in the graph's order.
  struct Half {
    std::vector<NodeId> members;
    // Other nodes that stand among them and read their results. They can all wait until the last member.
    std::vector<NodeId> followers;
  };

  Dim row_count;
  Dims slices;                                   // The rows of each. At any size, they add up to all rows.
  absl::flat_hash_map<NodeId, RowsOfNode> rows;  // Of the members.
  std::array<Half, 2> halves;
};

// No other node reads a stretch's wide values, and no two stretches stand among each other.
std::vector<Stretch> FindStretches(const Graph& graph, const std::stop_token& stop);

}  // namespace graphkiln::kernels
