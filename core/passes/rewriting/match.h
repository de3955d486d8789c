// One place where a pattern fits: what a rewrite may ask about it, and how it builds the replacement.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/ir/op_call.h"
#include "core/ir/verifier.h"
#include "core/passes/rewriter.h"
#include "core/passes/rewriting/facts.h"

namespace graphkiln {

class Match {
 public:
  using Numbers = std::vector<int64_t>;

  // The value of that name in the pattern. "None" if it was left out, or only another alternative has it.
  ValueId operator[](std::string_view name) const;
  // The first output of the pattern's root.
  ValueId result() const { return graph_.node(root_).outputs[0]; }
  OpCall root() const { return {graph_, root_}; }

  // Of the node that gives the value.
  OpCall call(ValueId value) const { return {graph_, graph_.value(value).producer}; }
  OpCall call(std::string_view name) const { return call((*this)[name]); }
  const Node& node(ValueId value) const { return graph_.node(graph_.value(value).producer); }
  Traits traits(ValueId value) const { return graph_.traits(graph_.value(value).producer); }

  const Graph& graph() const { return graph_; }
  Facts& facts() const { return facts_; }
  bool is_unguarded() const { return is_unguarded_; }
  int64_t opset() const { return graph_.opset(kOnnxDomain); }
  const Type& type(ValueId value) const { return graph_.type(value); }
  // -1 if it is unknown.
  int64_t rank(ValueId value) const { return type(value).shape ? std::ssize(*type(value).shape) : -1; }
  // Unknown if there is no such axis. A negative one counts from the end.
  Dim dim(ValueId value, int64_t axis) const { return type(value).dim(axis); }
  bool IsKnownAtLoad(ValueId value) const { return value && graphkiln::IsKnownAtLoad(graph_, value); }
  // The element of a constant that has one, if its bytes are at hand.
  std::optional<double> Real(ValueId value) const;
  bool HaveSameShape(ValueId a, ValueId b) const;

  // Whether a node that this rewrite may touch gives the value; and if it is that ONNX op.
  bool IsComputed(ValueId value) const;
  bool IsFrom(ValueId value, std::string_view op) const;
  // The first outputs of the nodes of that op which read the value first, and which this rewrite may touch.
  // In the order of their making. Empty for a value with very many readers.
  ValueList Readers(ValueId value, std::string_view op) const;
  bool HasOneReader(ValueId value) const;
  // The first output of that reader, if it is that op and this rewrite may touch it.
  ValueId SoleReader(ValueId value, std::string_view op) const;

  // Each of these gives "none" if an input is, or does not fit, so calls nest freely. What reads only
  // constants goes to the load stage.
  ValueId Emit(std::string_view op, ValueList inputs, Attributes attributes = {});
  // The node that gives `like`, once more. "None" among the inputs is one left out.
  ValueId EmitLike(ValueId like, ValueList inputs, const Attributes& changes = {});
  // The same, where only its first input changes.
  ValueId EmitLike(ValueId like, ValueId input);
  ValueId Constant(Tensor tensor);
  ValueId Ints(const Numbers& numbers) { return Constant(Int64Vector(numbers)); }
  ValueId Scalar(DType dtype, double number) { return Constant(MakeTensor<double>(dtype, {}, {number})); }

  // These write their lists as the graph's opset wants them.
  ValueId Unsqueeze(ValueId value, const Numbers& axes);
  ValueId Squeeze(ValueId value, const Numbers& axes);
  ValueId Slice(ValueId value, const Numbers& starts, const Numbers& ends, const Numbers& axes);
  ValueList Split(ValueId value, int64_t axis, const Numbers& lengths);
  // With no node if none is needed. "None" if no literal target gives that shape for every value of the
  // symbols.
  ValueId Reshape(ValueId value, const Dims& shape);
  // Joined with the Transpose that gives the value, if one does.
  ValueId Transpose(ValueId value, const Numbers& permutation);

  // Replaces another value too. Each output that is read of the node that gives it must be replaced.
  void AlsoReplace(ValueId old_value, ValueId new_value) { replacements_.push_back({old_value, new_value}); }
  // Replaces them one by one, and gives what a rewrite then returns.
  ValueId ReplaceAll(const ValueList& old_values, const ValueList& new_values);

 private:
  friend class RewriteDriver;

  Match(Graph& graph, const Rewriter& rewriter, Facts& facts)
      : graph_(graph), rewriter_(rewriter), facts_(facts) {}

  bool MayTouch(NodeId id) const;
  ValueList EmitNode(Node made, size_t outputs);
  ValueId FindLoadStageTwin(const Node& wanted) const;
  ValueId EmitWithList(std::string_view op, ValueId value, const Numbers& axes);

  Graph& graph_;
  const Rewriter& rewriter_;
  Facts& facts_;
  NodeId root_;
  bool is_unguarded_ = false;
  bool may_touch_quantised_ = false;
  std::vector<std::pair<std::string_view, ValueId>> named_;

  std::vector<NodeId> new_nodes_;
  ValueList new_constants_;
  std::vector<std::pair<NodeId, NodeId>> likenesses_;  // An old node, and a new one that was made like it.
  std::vector<Replacement> replacements_;
};

}  // namespace graphkiln
