// What a rewrite would add to a graph, and what would go with the values that it replaces.
#pragma once

#include <span>

#include "core/passes/rewriter.h"

namespace graphkiln {

struct Tally {
  int nodes = 0;         // That run with the model.
  int costly_nodes = 0;  // Among them.
  int64_t bytes = 0;     // Of what is known at load, and stored for them.
};

struct Payoff {
  Tally added;
  Tally freed;
};

// The new nodes and constants are in the graph, and the old values still have their readers.
Payoff PayoffOf(const Graph& graph, const Rewriter& rewriter, std::span<const Replacement> replacements,
                std::span<const NodeId> new_nodes, ValueId first_new_value);

}  // namespace graphkiln
