// Follows the rows of a batch from one tensor of a primitive to its others.
#pragma once

#include "core/kernels/ir/axes.h"

namespace graphkiln::kernels {

// Neighbouring axes that together count the rows, as batch and length do. None of them has size 1.
struct RowAxes {
  int64_t first = 0;
  int64_t end = 0;

  bool exist() const { return first < end; }
  // The shape with one axis of `count` rows in their place.
  Dims Resized(Dims shape, const Dim& count) const;
  // What the axes of a shape are called once it is resized.
  Axes Renumbered(Axes axes) const;

  friend bool operator==(const RowAxes&, const RowAxes&) = default;
};

// For each input of a node, and last for its output. An input without rows is the same for every row, and an
// output without them is a sum over all rows.
using RowsOfNode = std::vector<RowAxes>;

// From the rows of the tensor at one of those positions. Nothing if the node cannot work on a range of them.
std::optional<RowsOfNode> FollowRows(const Graph& graph, NodeId id, size_t position, RowAxes rows);

}  // namespace graphkiln::kernels
