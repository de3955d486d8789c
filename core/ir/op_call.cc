#include "core/ir/op_call.h"

#include <algorithm>
#include <numeric>

#include "core/base/text.h"

namespace graphkiln {

OpCall::OpCall(const Graph& graph, NodeId node) : graph_(graph), id_(node), node_(graph.node(node)) {}

OpCall::OpCall(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs) : OpCall(graph, node) {
  given_ = inputs;
  for (const Tensor* input : inputs) given_types_.push_back(input != nullptr ? input->type() : Type());
}

const Type& OpCall::type(size_t input) const {
  if (!has(input)) return unknown_;
  return input < given_.size() && given_[input] != nullptr ? given_types_[input]
                                                           : graph_.type(node_.inputs[input]);
}

std::optional<OpCall> OpCall::Producer(size_t input) const {
  const NodeId producer = has(input) ? graph_.value(node_.inputs[input]).producer : NodeId();
  return producer ? std::optional(OpCall(graph_, producer)) : std::nullopt;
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

Dim OpCall::Element(size_t input) const {
  const std::optional<Dims> elements = Elements(input);
  return elements && elements->size() == 1 ? elements->front() : Dim();
}

std::optional<double> OpCall::Real(size_t input) const {
  const Tensor* tensor = data(input);
  return tensor != nullptr ? OnlyElementOf(*tensor) : std::nullopt;
}

bool OpCall::HasAttribute(std::string_view name) const {
  return std::ranges::find(attributes(), name, &Attribute::name) != attributes().end();
}

bool OpCall::HasList(std::string_view attribute, size_t input) const {
  return has(input) || HasAttribute(attribute);
}

std::optional<Dims> OpCall::SymbolicList(std::string_view attribute, size_t input) const {
  if (has(input)) return Elements(input);
  const std::optional<std::vector<int64_t>> numbers = List(attribute, input);
  return numbers ? std::optional(Dims(numbers->begin(), numbers->end())) : std::nullopt;
}

std::optional<std::vector<int64_t>> OpCall::List(std::string_view attribute, size_t input) const {
  const auto* list = FindAttribute<std::vector<int64_t>>(attributes(), attribute);
  return list != nullptr && !has(input) ? *list : Ints(input);
}

std::vector<Type> OpCall::RegionResults(std::string_view attribute) const {
  std::vector<Type> types;
  const auto* regions = FindAttribute<std::vector<RegionId>>(attributes(), attribute);
  if (regions != nullptr && regions->size() == 1) {
    for (const ValueId value : graph_.region(regions->front()).results) types.push_back(graph_.type(value));
  }
  return types;
}

Type& OpCall::result(size_t output) {
  if (results_.empty()) results_.resize(output_count());
  return output < results_.size() ? results_[output] : discarded_;
}

// Runs an op that only moves data on the places of its inputs' elements, to see where each one goes.
std::optional<Dims> OpCall::MoveElements() const {
  const OpDef& def = *graph_.op(id_).def;
  Dims pool;
  std::vector<Tensor> tensors(input_count());
  std::vector<const Tensor*> inputs(input_count());
  for (size_t i = 0; i < input_count(); ++i) {
    if (!has(i)) continue;
    const std::optional<Dims> elements = Elements(i);
    if (!elements) return std::nullopt;
    std::optional<std::vector<int64_t>> numbers = AsConstants(*elements);
    if (!def.settings.contains(i)) {
      numbers.emplace(elements->size());
      std::iota(numbers->begin(), numbers->end(), pool.size());
      pool.insert(pool.end(), elements->begin(), elements->end());
    }
    if (!numbers) return std::nullopt;
    inputs[i] = &(tensors[i] = MakeTensor(DType::kI64, *type(i).static_shape(), *numbers));
  }
  if (std::ranges::none_of(pool, &Dim::known)) return std::nullopt;
  OpCall call(graph_, id_, inputs);
  call.result() = {DType::kI64, result().shape};
  const std::optional<Tensor> places = def.evaluate(call);
  if (!places) return std::nullopt;
  Dims moved;
  for (const int64_t place : ReadElements<int64_t>(*places)) moved.push_back(pool[place]);
  return moved;
}

Status OpCall::Infer() {
  const OpDef* def = graph_.op(id_).def;
  if (def == nullptr || def->infer == nullptr) return OkStatus();
  GK_RETURN_IF_ERROR(def->infer(*this));
  if (Has(def->traits, kMovesData) && def->evaluate != nullptr && given_.empty() && !result().elements &&
      result().tracked_count() > 0)
    result().elements = MoveElements();
  for (Type& type : results_) {
    const auto wraps = [&](const Dim& dim) { return !dim.FitsInBits(type.dtype == DType::kI32 ? 32 : 64); };
    if (type.elements) std::ranges::replace_if(*type.elements, wraps, Dim());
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
    if (const Type& known = graph.type(output);
        known == Type{known.dtype} && call.result(i).dtype != DType::kUnknown &&
        (known.dtype == DType::kUnknown || known.dtype == call.result(i).dtype)) {
      graph.SetType(output, call.result(i));  // As for most values, there is nothing to unify it with.
      changed = true;
      continue;
    }
    // What inference finds beats a local symbol from before, which would hide that two sizes are equal.
    std::optional<Type> both = Unify(WithoutLocals(graph.type(output)), call.result(i));
    if (both) both = Unify(*both, graph.type(output));
    if (!both) {
      return Invalid("{}: {} is declared as {}, but is {}", Describe(graph, node), Cite(graph.name(output)),
                     ToString(graph.type(output)), ToString(call.result(i)));
    }
    changed |= *both != graph.type(output);
    graph.SetType(output, *both);
  }
  return changed;
}

bool HasEvaluableTypes(const OpDef& def, const OpCall& call) {
  const auto fits = Has(def.traits, kMovesData) ? IsMovable : IsComputable;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (!call.has(i) || def.type_only.contains(i)) continue;
    if (!(def.settings.contains(i) ? IsComputable : fits)(call.type(i).dtype)) return false;
  }
  return call.input_count() == 0 || fits(call.result().dtype);
}

bool IsApproximate(const Graph& graph, NodeId node) {
  const ValueList& outputs = graph.node(node).outputs;
  return Has(graph.traits(node), kApproximate) &&
         (outputs.empty() || !outputs[0] || !IsIntegral(graph.type(outputs[0]).dtype));
}

std::optional<Tensor> Evaluate(const Graph& graph, NodeId node, std::span<const Tensor* const> inputs) {
  const OpDef* def = graph.op(node).def;
  const ValueList& outputs = graph.node(node).outputs;
  if (def == nullptr || def->evaluate == nullptr || outputs.size() != 1 || !outputs[0]) return std::nullopt;
  OpCall call(graph, node, inputs);
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (!call.has(i) || def->type_only.contains(i)) continue;
    if (call.data(i) == nullptr) return std::nullopt;
  }
  if (!call.Infer().ok() || !call.result().static_shape() || !call.result().byte_size()) return std::nullopt;
  const Type& stated = graph.type(outputs[0]);
  if (call.result().dtype != stated.dtype || call.result().shape != stated.shape) return std::nullopt;
  // So that no kernel has to think of these two.
  if (!HasEvaluableTypes(*def, call)) return std::nullopt;
  if (call.input_count() > 0 && stated.byte_size() == 0) return Tensor{stated.dtype, *stated.static_shape()};
  return def->evaluate(call);
}

}  // namespace graphkiln
