// What the passes that look for a formula among the primitives ask of a value. Each question takes "none" for
// a value, and then gives "none", so that they chain.
#pragma once

#include "core/kernels/ir/expr.h"
#include "core/kernels/passes/passes.h"
#include "core/passes/shared_memory.h"

namespace graphkiln::kernels {

class Matcher {
 public:
  Matcher(const Graph& graph, const LoweringContext& context) : graph_(graph), context_(context) {}

  const Graph& graph() const { return graph_; }
  const Dims& Shape(ValueId value) const { return ShapeOf(graph_, value); }
  const Node* By(ValueId value, Prim prim) const { return MadeBy(graph_, value, prim); }
  ValueId InputOf(ValueId value, Prim prim, size_t position) const {
    return By(value, prim) ? By(value, prim)->inputs[position] : ValueId();
  }
  // The input of that primitive if it gives the value, and else the value.
  ValueId Under(ValueId value, Prim prim) const {
    return By(value, prim) ? By(value, prim)->inputs[0] : value;
  }

  // What was converted from one float to another, or copied.
  ValueId Uncast(ValueId value) const;
  // The number that all of its elements are. NaN if that is not known.
  double NumberIn(ValueId value) const;
  // What was reduced along that one axis, and then repeated along it.
  ValueId ReducedIn(ValueId value, Prim prim, int64_t axis) const;
  // The x in x - max(x) along that axis.
  ValueId BeforeShift(ValueId value, int64_t axis) const;
  // Whether the backward pass reads in `late` what the forward pass had in `early`.
  bool IsSame(ValueId late, ValueId early) const;
  // The same, but with the last two axes swapped.
  bool IsTransposed(ValueId late, ValueId early) const;

  // The nodes that the result of `start` flows into, through arithmetic and reindexing but not through `ends`
  // or the primitive `ending`. The nearest come first. Where the search gives up, "none" is the last.
  std::vector<NodeId> Sinks(NodeId start, std::span<const NodeId> ends = {}, Prim ending = Prim::kNone) const;
  // So that `start` and all in between are unused once a pass has taken the place of `ends`.
  bool FlowsOnlyInto(NodeId start, std::span<const NodeId> ends) const;

 private:
  const Graph& graph_;
  const LoweringContext& context_;
};

// For an op that reads in the backward pass what the traced ops read only in the forward pass. The job may
// have changed that by then, and so the op gets a copy of it.
Expr SafeFromWrites(const Expr& x, const SharedMemory& memory);

}  // namespace graphkiln::kernels
