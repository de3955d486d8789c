#include "core/kernels/aten/call.h"

#include <ranges>

#include "core/ir/pytorch.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostLoops = 12;

int64_t FromFront(int64_t axis, int64_t rank) {
  Require(-rank <= axis && axis < rank);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

bool IsKnownTensor(const Type& type) {
  return BitWidth(type.dtype) >= 8 && type.shape && type.shape->size() <= kMostLoops && !type.elements &&
         std::ranges::all_of(*type.shape, &Dim::known) && Product(*type.shape).known() &&
         (!type.strides || std::ranges::all_of(*type.strides, &Dim::known));
}

AtenCall::AtenCall(ExprBuilder& builder, NodeId node, std::string_view signature,
                   std::function<Expr(ValueId)> read)
    : builder_(builder), graph_(builder.graph()), node_(node), read_(std::move(read)) {
  std::span<const ValueId> inputs = graph_.node(node).inputs;
  size_t marked = 0;
  for (const Attribute& attribute : graph_.node(node).attributes) {
    if (attribute.name.starts_with(kNotePrefix)) continue;
    std::optional<Argument> stated = AsArgument(attribute.value);
    Require(stated.has_value());
    marked += stated->Count<Argument::Input>();
    parameters_[attribute.name].stated = std::move(stated);
  }
  size_t named = 0;
  for (const auto word : std::views::split(signature, ' ')) {
    Parameter& parameter = parameters_[std::string_view(word.begin(), word.end())];
    const size_t own_marks = parameter.stated ? parameter.stated->Count<Argument::Input>() : 0;
    const size_t count = parameter.stated || inputs.size() <= marked ? own_marks : 1;
    Require(count <= inputs.size());
    parameter.inputs = inputs.first(count);
    inputs = inputs.subspan(count);
    marked -= own_marks;
    ++named;
  }
  Require(named == parameters_.size() && inputs.empty());
}

const Type& AtenCall::result(size_t position) const {
  const ValueList& outputs = graph_.node(node_).outputs;
  Require(position < outputs.size() && outputs[position] && IsKnownTensor(graph_.type(outputs[position])),
          "a tensor of unknown layout");
  return graph_.type(outputs[position]);
}

const AtenCall::Parameter& AtenCall::Find(std::string_view name) const {
  static const Parameter kAbsent;
  const auto found = parameters_.find(name);
  return found == parameters_.end() ? kAbsent : found->second;
}

bool AtenCall::has(std::string_view name) const {
  return Find(name).stated ? !Stated<Argument::None>(name) : !Find(name).inputs.empty();
}

std::optional<double> AtenCall::KnownNumber(std::string_view name) const {
  if (const std::span<const ValueId> inputs = Find(name).inputs; inputs.size() == 1) {
    const Tensor* constant = graph_.constant(inputs[0]);
    if (constant == nullptr || constant->weight || !constant->shape.empty() || !IsComputable(constant->dtype))
      return std::nullopt;
    return ReadElements<double>(*constant)[0];
  }
  if (const auto* real = Stated<double>(name)) return *real;
  if (const auto* whole = Stated<int64_t>(name)) return static_cast<double>(*whole);
  if (const auto* flag = Stated<bool>(name)) return *flag ? 1 : 0;
  return std::nullopt;
}

Expr AtenCall::operator[](std::string_view name) const {
  if (const std::optional<double> number = KnownNumber(name)) return builder_.Number(*number);
  if (const auto* size = Stated<Dim>(name)) return builder_.Size(*size);
  Require(Find(name).inputs.size() == 1);
  const Type& type = graph_.type(Find(name).inputs[0]);
  if (type.is_number()) return builder_.Size(type.elements->front());
  const Expr operand = tensor(name);
  // Where PyTorch itself converts these to f32 first.
  const bool is_promoted =
      type.dtype == DType::kF64
          ? operand.rank() == 0 && result().dtype != DType::kBool
          : (type.dtype == DType::kI64 || type.dtype == DType::kI32) && result().dtype == DType::kF32;
  Require(IsStorable(type.dtype) || is_promoted, "an element type that kernels lack");
  return operand;
}

Expr AtenCall::Read(ValueId value) const {
  Require(IsKnownTensor(graph_.type(value)) && graph_.constant(value) == nullptr,
          "a tensor of unknown layout");
  Require(!Product(ShapeOf(graph_, value)).Is(0), "an empty tensor");
  return read_(value);
}

Expr AtenCall::tensor(std::string_view name) const {
  Require(Find(name).inputs.size() == 1);
  return Read(Find(name).inputs[0]);
}

std::vector<Expr> AtenCall::tensors(std::string_view name) const {
  std::vector<Expr> all;
  for (const ValueId input : Find(name).inputs) all.push_back(Read(input));
  Require(!all.empty());
  return all;
}

ValueList AtenCall::inputs() const {
  ValueList all = graph_.node(node_).inputs;
  for (ValueId& input : all) {
    if (!graph_.type(input).elements) input = Read(input).value;
  }
  return all;
}

double AtenCall::number(std::string_view name, double fallback) const {
  if (!has(name)) return fallback;
  const std::optional<double> number = KnownNumber(name);
  Require(number.has_value());
  return *number;
}

int64_t AtenCall::integer(std::string_view name, int64_t fallback) const {
  if (!has(name)) return fallback;
  const auto* number = Stated<int64_t>(name);
  Require(number != nullptr);
  return *number;
}

Axes AtenCall::integers(std::string_view name) const {
  if (!has(name)) return {};
  const auto* items = Stated<Argument::List>(name);
  if (items == nullptr) return {integer(name, 0)};
  Axes numbers;
  for (const Argument& item : *items) {
    Require(item.as<int64_t>() != nullptr);
    numbers.push_back(*item.as<int64_t>());
  }
  return numbers;
}

std::string AtenCall::text(std::string_view name, const std::string& fallback) const {
  if (!has(name)) return fallback;
  const auto* text = Stated<std::string>(name);
  Require(text != nullptr);
  return *text;
}

int64_t AtenCall::length(std::string_view name) const {
  const auto* items = Stated<Argument::List>(name);
  Require(items != nullptr);
  return std::ssize(*items);
}

int64_t AtenCall::axis(std::string_view name, int64_t rank, int64_t fallback) const {
  return FromFront(integer(name, fallback), rank);
}

Axes AtenCall::axis_list(std::string_view name, int64_t rank) const {
  Axes axes = integers(name);
  for (int64_t& axis : axes) axis = FromFront(axis, rank);
  return axes;
}

Axes AtenCall::reduced_axes(std::string_view name, int64_t rank) const {
  Axes axes = axis_list(name, rank);
  std::ranges::sort(axes);
  Require(std::ranges::adjacent_find(axes) == axes.end());
  return axes.empty() ? AxesBetween(0, rank) : axes;
}

}  // namespace graphkiln::kernels
