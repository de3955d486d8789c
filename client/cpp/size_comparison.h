// Judges each node by its shapes at two sizes of the model's inputs. An axis "varies" if it differs in them.
#pragma once

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

// Each is about the first such node, which the errors start by naming.
struct SizeFindings {
  Status baked;          // It would run, but its constants were chosen for the old sizes.
  Status misfit;         // It would fail.
  NodeId last_followed;  // A varying axis goes in, and shapes that inference cannot find come out.
};

// Leaves out branches that are known not to be taken, and a body's nodes that do not fit their inputs.
SideTable<NodeId, bool> FindNodesThatRun(const Graph& graph);

// `graph` has the new types, as far as inference got. `ran` is FindNodesThatRun at the old ones.
SizeFindings CompareSizes(const Graph& graph, const SideTable<ValueId, Type>& old_types,
                          const SideTable<NodeId, bool>& ran);

}  // namespace graphkiln::client
