// One application of an op, as its inference and evaluation see it.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

// The longest list of settings that inference reads: a Pad's two numbers for each axis.
inline constexpr size_t kMaxListLength = 2 * kMaxRank;

class OpCall {
 public:
  // With what the graph knows of the node's inputs.
  OpCall(const Graph& graph, NodeId node);
  // With these tensors as the inputs, and null for one whose elements the op does not read.
  OpCall(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs);

  int64_t opset() const { return graph_.op(id_).version; }
  const Attributes& attributes() const { return node_.attributes; }
  int64_t Int(std::string_view name, int64_t fallback) const { return IntOr(attributes(), name, fallback); }
  double Float(std::string_view name, double fallback) const {
    return AttributeOr(attributes(), name, fallback);
  }
  std::string Text(std::string_view name, const std::string& fallback = {}) const {
    return AttributeOr(attributes(), name, fallback);
  }
  bool HasAttribute(std::string_view name) const;
  bool Is(std::string_view onnx_op) const { return graph_.op(id_).IsOnnx(onnx_op); }

  size_t input_count() const { return node_.inputs.size(); }
  bool has(size_t input) const { return static_cast<bool>(node_.input(input)); }
  // Wholly unknown for an input that was left out.
  const Type& type(size_t input) const;
  const std::optional<Dims>& shape(size_t input) const { return type(input).shape; }
  Dim dim(size_t input, int64_t axis) const { return type(input).dim(axis); }
  bool IsPositive(const Dim& size) const { return graph_.IsPositive(size); }
  // The call that gives the input, if a node does.
  std::optional<OpCall> Producer(size_t input) const;
  // Null unless the input's bytes are at hand.
  const Tensor* data(size_t input) const;

  // The contents of a short integer input. Some may be symbolic or unknown.
  std::optional<Dims> Elements(size_t input) const;
  std::optional<std::vector<int64_t>> Ints(size_t input) const;
  std::optional<bool> Flag(size_t input) const;
  // The element of an input that has one.
  Dim Element(size_t input) const;
  std::optional<double> Real(size_t input) const;

  // For a list that older opsets have as an attribute and newer ones as an input.
  bool HasList(std::string_view attribute, size_t input) const;
  std::optional<std::vector<int64_t>> List(std::string_view attribute, size_t input) const;
  std::optional<Dims> SymbolicList(std::string_view attribute, size_t input) const;

  // The types of the results of the region in that attribute. Empty if there is none.
  std::vector<Type> RegionResults(std::string_view attribute) const;

  size_t output_count() const { return node_.outputs.size(); }
  // An output that the node does not have can be set all the same.
  Type& result(size_t output = 0);
  const Type& result(size_t output = 0) const { return results_.empty() ? unknown_ : results_[output]; }

  // Runs the op's inference, if it has any.
  Status Infer();

 private:
  std::optional<Dims> MoveElements() const;

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  std::span<const Tensor* const> given_;
  std::vector<Type> given_types_;
  absl::InlinedVector<Type, 1> results_;  // Made on first use: each of a wide node's parts may ask about it.
  Type unknown_;
  Type discarded_;
};

// Makes the types of the node's outputs as exact as inference can, and says whether that changed any.
StatusOr<bool> InferTypes(Graph& graph, NodeId node);

// Whether the op has an evaluation for the element types of this call, whose result has been inferred.
bool HasEvaluableTypes(const OpDef& def, const OpCall& call);

// Whether machines may differ in the last bit of the node's result.
bool IsApproximate(const Graph& graph, NodeId node);

// The node's only output for these inputs, or nothing if the op declines. It trusts none of the types that
// the graph states for the result, and declines one that differs from them.
std::optional<Tensor> Evaluate(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs);

}  // namespace graphkiln
