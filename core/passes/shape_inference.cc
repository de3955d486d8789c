#include "core/passes/shape_inference.h"

#include <deque>

#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/passes/pass.h"

namespace graphkiln {

std::optional<Tensor> KnownContent(const Graph& graph, ValueId value) {
  if (const Tensor* constant = graph.constant(value)) return *constant;
  const Type& type = graph.type(value);
  const auto numbers = type.elements ? AsConstants(*type.elements) : std::nullopt;
  return numbers ? std::optional(MakeTensor(type.dtype, *type.static_shape(), *numbers)) : std::nullopt;
}

namespace {

// Evaluates an op on shapes whose inference does not follow elements, so that what comes after it is known
// before anything is rewritten.
bool LearnElements(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (node.outputs.size() != 1 || !node.outputs[0] || Has(graph.traits(id), kApproximate)) return false;
  const Type& type = graph.type(node.outputs[0]);
  if (!type.tracked_count() || (type.elements && AsConstants(*type.elements))) return false;
  std::deque<Tensor> contents;
  std::vector<const Tensor*> inputs;
  for (const ValueId input : node.inputs) {
    std::optional<Tensor> content = input ? KnownContent(graph, input) : std::nullopt;
    inputs.push_back(content ? &contents.emplace_back(*std::move(content)) : nullptr);
  }
  const std::optional<Tensor> result = Evaluate(graph, id, inputs);
  if (!result || result->weight || result->count() == 0) return false;
  const std::vector<int64_t> numbers = ReadElements<int64_t>(*result);
  graph.SetType(node.outputs[0], Type{type.dtype, type.shape, Dims(numbers.begin(), numbers.end())});
  return true;
}

}  // namespace

StatusOr<bool> RefineTypes(Graph& graph, NodeId node) {
  const StatusOr<bool> changed = InferTypes(graph, node);
  if (!changed.ok()) return graph.node(node).region == kMainRegion ? changed : false;
  return LearnElements(graph, node) || *changed;
}

StatusOr<bool> InferShapes(Graph& graph, PassContext& context) {
  bool changed = false;
  for (const NodeId node : AllNodes(graph, Nesting::kBodyFirst)) {
    GK_RETURN_IF_ERROR(CheckStop(context.stop));
    GK_ASSIGN_OR_RETURN(const bool refined, RefineTypes(graph, node));
    changed |= refined;
  }
  return changed;
}

}  // namespace graphkiln
