// How a graph writes its updated inputs: those that the caller keeps apart from all others while it runs.
//
// Such a graph writes them on the way, or ends in a `copy_` into each, which is its final copy. All
// primitives are made before the final copies, and a pass moves one only to the place of another.
#pragma once

#include <set>

#include "core/kernels/ir/primitives.h"

namespace graphkiln::kernels {

// On a kernel node: pairs of an output of its kernel, and the origin of the final copy that it stands for.
// The node lacks those outputs. Its last inputs are where they go, in this order.
inline constexpr std::string_view kUpdates = "updates";
// On a view of an input: it shows what a kernel has stored there.
inline constexpr std::string_view kIsUpdated = "is_updated";

class InputUpdates {
 public:
  // Leaves out an input that some op may hold or write in a way that its traits do not tell, and all inputs
  // of a graph that has a backward pass.
  InputUpdates(const Graph& graph, const std::set<std::string>& updated_inputs);

  // It lies in an updated input, which nothing but a final copy writes once the value is defined.
  bool IsSettled(ValueId value) const;
  // Its one effect is to write an updated input.
  bool IsUpdate(NodeId id) const;
  // In the graph's order.
  const std::vector<NodeId>& final_copies() const { return final_copies_; }

 private:
  struct Input {
    bool has_escaped = false;
    size_t last_early_write = 0;  // A place, from 1.
  };

  void Note(NodeId id, size_t place);
  bool IsTracked(ValueId value) const {
    return value && under_[value] && !inputs_[under_[value]].has_escaped;
  }

  const Graph& graph_;
  SideTable<ValueId, ValueId> under_;  // The updated input that a value is, or views.
  SideTable<ValueId, size_t> places_;  // Of the nodes that define those values.
  SideTable<ValueId, Input> inputs_;
  std::vector<NodeId> final_copies_;
};

// Views may stand among the final copies. This moves them ahead, since their formulas may read old values.
void HoistViews(Graph& graph, const InputUpdates& updates);

// A kernel can store the value in the input's memory, where no two elements meet.
bool CanStoreInto(const Graph& graph, ValueId value, ValueId input);

}  // namespace graphkiln::kernels
