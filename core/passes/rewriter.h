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

  bool changed() const { return changed_; }
  // For an edit made on the graph itself.
  void NoteChange() { changed_ = true; }

  // Whether some node may change the value's memory in place; whether the graph's caller gets that memory.
  bool IsWritten(ValueId value) const { return memory_.IsWritten(value); }
  bool IsReturned(ValueId value) const { return memory_.IsReturned(value); }

  // The node that defines the value, if a rewrite may look through it; and if it is that ONNX op.
  NodeId Producer(ValueId value) const;
  NodeId Producer(ValueId value, std::string_view onnx_op) const;

  // Erases the node. Readers of its outputs read `values`, which are equal to them, in their place; an output
  // without a replacement must be unused. Does nothing and returns false if a result would lose its name,
  // a layout would change, or a result would come to share memory with an input or another result.
  bool Replace(NodeId node, std::span<const ValueId> values);
  bool Replace(NodeId node, ValueId value) { return Replace(node, {&value, 1}); }

  // Erases the node, and makes its only output a constant.
  void ReplaceWithConstant(NodeId node, Tensor tensor);

  // Erases the node. The producer of its first input, which has no other reader, defines its first output.
  void MergeIntoProducer(NodeId node);

  void SetInputs(NodeId node, ValueList inputs);

 private:
  void FreezeWrittenMemory();
  void FreezeSourcesOfIllTypedNodes();
  bool CanTakeOver(ValueId result, ValueId replacement) const;
  bool WouldShow(NodeId node, ValueId output, ValueId replacement) const;
  void DropUnused(std::span<const ValueId> candidates);

  Graph& graph_;
  const std::stop_token& stop_;
  std::vector<NodeId> nodes_;
  SharedMemory memory_;
  SideTable<NodeId, bool> frozen_;  // Left as they are, and never looked through.
  bool changed_ = false;
};

// True if no output from `first` on is read.
bool OutputsUnused(const Graph& graph, NodeId node, size_t first = 0);

}  // namespace graphkiln
