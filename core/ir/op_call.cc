#include "core/ir/op_call.h"

#include <algorithm>

#include "core/base/text.h"

namespace graphkiln {

OpCall::OpCall(const Graph& graph, NodeId node)
    : graph_(graph), id_(node), node_(graph.node(node)), results_(node_.outputs.size()) {}

OpCall::OpCall(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs) : OpCall(graph, node) {
  given_ = inputs;
  for (const Tensor* input : inputs) given_types_.push_back(input != nullptr ? input->type() : Type());
}

const Type& OpCall::type(size_t input) const {
  if (!has(input)) return unknown_;
  return input < given_.size() && given_[input] != nullptr ? given_types_[input]
                                                           : graph_.type(node_.inputs[input]);
}

const Tensor* OpCall::data(size_t input) const {
  const Tensor* tensor = input < given_.size() ? given_[input] : graph_.constant(node_.input(input));
  return tensor != nullptr && !tensor->weight ? tensor : nullptr;
}

std::optional<Dims> OpCall::Elements(size_t input) const {
  if (const Tensor* tensor = data(input)) {
    if (!IsIntegral(tensor->dtype) || tensor->count() > kMaxListLength) return std::nullopt;
    const auto numbers = ReadElements<int64_t>(*tensor);
    return Dims(numbers.begin(), numbers.end());
  }
  if (type(input).elements) return type(input).elements;
  if (const auto count = type(input).tracked_count()) return Dims(*count);
  return std::nullopt;
}

std::optional<std::vector<int64_t>> OpCall::Ints(size_t input) const {
  const std::optional<Dims> elements = Elements(input);
  return elements ? AsConstants(*elements) : std::nullopt;
}

std::optional<bool> OpCall::Flag(size_t input) const {
  const std::optional<std::vector<int64_t>> numbers = Ints(input);
  return numbers && numbers->size() == 1 ? std::optional(numbers->front() != 0) : std::nullopt;
}

bool OpCall::HasList(std::string_view attribute, size_t input) const {
  return has(input) || std::ranges::find(attributes(), attribute, &Attribute::name) != attributes().end();
}

std::optional<std::vector<int64_t>> OpCall::List(std::string_view attribute, size_t input) const {
  const auto* list = FindAttribute<std::vector<int64_t>>(attributes(), attribute);
  return list != nullptr && !has(input) ? *list : Ints(input);
}

std::vector<Type> OpCall::RegionResults(std::string_view attribute) const {
  std::vector<Type> types;
  const auto* regions = FindAttribute<std::vector<RegionId>>(attributes(), attribute);
  if (regions != nullptr && regions->size() == 1) {
    for (const ValueId result : graph_.region(regions->front()).results) types.push_back(graph_.type(result));
  }
  return types;
}

Type& OpCall::result(size_t output) { return output < results_.size() ? results_[output] : discarded_; }

Status OpCall::Infer() {
  const OpDef* def = graph_.op(id_).def;
  if (def == nullptr || def->infer == nullptr) return OkStatus();
  GK_RETURN_IF_ERROR(def->infer(*this));
  for (Type& type : results_) {
    type.strides.reset();
    if (type.rank() > kMaxRank) type.shape.reset();
    // An op may offer elements freely. They are kept where the type has room and they say something.
    if (type.elements && (type.elements->size() != type.tracked_count() ||
                          std::ranges::none_of(*type.elements, &Dim::known))) {
      type.elements.reset();
    }
    if (const auto fault = FindFault(type)) return Invalid("its result {}", *fault);
  }
  return OkStatus();
}

StatusOr<bool> InferTypes(Graph& graph, NodeId node) {
  OpCall call(graph, node);
  if (const Status status = call.Infer(); !status.ok()) return At(Describe(graph, node), status);
  bool changed = false;
  for (size_t i = 0; i < call.output_count(); ++i) {
    const ValueId output = graph.node(node).outputs[i];
    if (!output || graph.type(output) == call.result(i)) continue;
    const std::optional<Type> both = Unify(graph.type(output), call.result(i));
    if (!both) {
      return Invalid("{}: {} is declared as {}, but is {}", Describe(graph, node), Cite(graph.name(output)),
                     ToString(graph.type(output)), ToString(call.result(i)));
    }
    changed |= *both != graph.type(output);
    graph.SetType(output, *both);
  }
  return changed;
}

std::optional<Tensor> Evaluate(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs) {
  const OpDef* def = graph.op(node).def;
  const ValueList& outputs = graph.node(node).outputs;
  if (def == nullptr || def->evaluate == nullptr || outputs.size() != 1 || !outputs[0]) return std::nullopt;
  OpCall call(graph, node, inputs);
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (!call.has(i) || def->type_only.contains(i)) continue;
    if (call.data(i) == nullptr || !IsComputable(call.type(i).dtype)) return std::nullopt;
  }
  if (!call.Infer().ok() || !call.result().static_shape() || !call.result().byte_size()) return std::nullopt;
  const Type& stated = graph.type(outputs[0]);
  if (call.result().dtype != stated.dtype || call.result().shape != stated.shape) return std::nullopt;
  if (call.input_count() > 0) {
    // So that no kernel has to think of these two.
    if (!IsComputable(stated.dtype)) return std::nullopt;
    if (stated.byte_size() == 0) return Tensor{stated.dtype, *stated.static_shape()};
  }
  return def->evaluate(call);
}

}  // namespace graphkiln
