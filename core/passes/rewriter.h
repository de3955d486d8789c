// The edits that passes make. Each keeps the graph's interface, and drops whatever it leaves unused.
#pragma once

#include <span>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ir/search.h"
#include "core/passes/pass.h"
#include "core/passes/shared_memory.h"

namespace graphkiln {

struct Replacement {
  ValueId old_value;
  ValueId new_value;  // Equal to it.
};

class Rewriter {
 public:
  Rewriter(Graph& graph, const PassContext& context);

  // Calls visit(node) for each node that may be rewritten, producers before their readers.
  template <typename Visitor>
  void Sweep(Visitor visit) {
    for (const NodeId node : nodes_) {
      if (stop_.stop_requested()) return;
      if (!graph_.node(node).erased && !std::as_const(frozen_)[node]) visit(node);
    }
  }

  std::span<const NodeId> nodes() const { return nodes_; }
  bool IsFrozen(NodeId node) const { return frozen_[node]; }

  bool changed() const { return changed_; }
  // For an edit made on the graph itself.
  void NoteChange() { changed_ = true; }

  // Whether some node may change the value's memory in place; whether the graph's caller gets that memory.
  bool IsWritten(ValueId value) const { return memory_.IsWritten(value); }
  bool IsReturned(ValueId value) const { return memory_.IsReturned(value); }

  // The node that defines the value, if a rewrite may look through it.
  NodeId Producer(ValueId value) const;

  // Erases the node. Readers of its outputs read `values`, which are equal to them, in their place; an output
  // without a replacement must be unused. Does nothing and returns false if a result would lose its name,
  // a layout would change, or a result would come to share memory with an input or another result.
  bool Replace(NodeId node, std::span<const ValueId> values);
  bool Replace(NodeId node, ValueId value) { return Replace(node, {&value, 1}); }

  // The same for the outputs of several nodes. Values from `first_new_value` on were made for this, and take
  // the names of the old ones. A result that would lose its name gets an Identity.
  bool Replace(std::vector<Replacement> replacements, ValueId first_new_value);
  bool NeedsIdentity(const Replacement& replacement, ValueId first_new_value) const;

  // Erases the node, and makes its only output a constant.
  void ReplaceWithConstant(NodeId node, Tensor tensor);

  // Whether an edit drops the node once nothing reads it. Others are left to the dead code pass.
  static bool GoesWhenUnread(const Graph& graph, NodeId node);

 private:
  void FreezeWrittenMemory();
  bool CanTakeOver(ValueId result, ValueId replacement) const;
  bool WouldShow(NodeId node, ValueId output, ValueId replacement) const;
  void Redefine(ValueId old_value, ValueId new_value);
  void DropUnused(std::span<const ValueId> candidates);

  Graph& graph_;
  const std::stop_token& stop_;
  std::vector<NodeId> nodes_;
  SharedMemory memory_;
  SideTable<NodeId, bool> frozen_;  // Left as they are, and never looked through.
  bool changed_ = false;
};

}  // namespace graphkiln
