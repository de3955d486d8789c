// Graphviz source for a graph.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ir/node_filter.h"
#include "core/plan/plan.h"

namespace graphkiln {

// All that drawing needs to know of where a graph comes from.
struct Drawable {
  const Graph& graph;
  // Topological. A value whose producer is not here is shown inside its readers, as constants are.
  std::vector<NodeId> order;
  // An extra line for the node at that place in the order. May be unset.
  std::function<std::string(size_t)> caption;
};

StatusOr<Drawable> AsSubmitted(const Graph& graph);
Drawable AsPlanned(const Graph& graph, const Plan& plan);

// Nodes that `highlight` matches are filled in gold.
std::string ToDot(const Drawable& drawable, const NodeFilter* highlight = nullptr);

}  // namespace graphkiln
