#include "core/kernels/aten/call.h"

#include <ranges>

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostLoops = 12;

// The client spells a tensor or a size inside a setting as "%".
size_t InputsIn(const AttributeValue& setting) {
  const auto* text = std::get_if<std::string>(&setting);
  return text ? std::ranges::count(*text, '%') : 0;
}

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
  size_t in_settings = 0;
  for (const Attribute& attribute : graph_.node(node).attributes) {
    if (attribute.name.starts_with("graphkiln.")) continue;
    arguments_[attribute.name].setting = &attribute.value;
    in_settings += InputsIn(attribute.value);
  }
  size_t named = 0;
  for (const auto word : std::views::split(signature, ' ')) {
    Argument& argument = arguments_[std::string_view(word.begin(), word.end())];
    const size_t in_setting = argument.setting ? InputsIn(*argument.setting) : 0;
    const size_t count = argument.setting || inputs.size() <= in_settings ? in_setting : 1;
    Require(count <= inputs.size());
    argument.inputs = inputs.first(count);
    inputs = inputs.subspan(count);
    in_settings -= in_setting;
    ++named;
  }
  Require(named == arguments_.size() && inputs.empty());
}

const Type& AtenCall::result(size_t position) const {
  const ValueList& outputs = graph_.node(node_).outputs;
  Require(position < outputs.size() && outputs[position] && IsKnownTensor(graph_.type(outputs[position])),
          "a tensor of unknown layout");
  return graph_.type(outputs[position]);
}

const AtenCall::Argument& AtenCall::Find(std::string_view name) const {
  static const Argument kAbsent;
  const auto found = arguments_.find(name);
  return found == arguments_.end() ? kAbsent : found->second;
}

bool AtenCall::has(std::string_view name) const {
  const Argument& argument = Find(name);
  return argument.setting ? *argument.setting != AttributeValue("None") : !argument.inputs.empty();
}

std::optional<double> AtenCall::KnownNumber(std::string_view name) const {
  const Argument& argument = Find(name);
  if (argument.inputs.size() == 1) {
    const Tensor* constant = graph_.constant(argument.inputs[0]);
    if (constant == nullptr || constant->weight || !constant->shape.empty() || !IsComputable(constant->dtype))
      return std::nullopt;
    return ReadElements<double>(*constant)[0];
  }
  if (!argument.setting) return std::nullopt;
  if (const auto* real = std::get_if<double>(argument.setting)) return *real;
  if (const auto* whole = std::get_if<int64_t>(argument.setting)) return static_cast<double>(*whole);
  if (*argument.setting == AttributeValue("True")) return 1;
  return *argument.setting == AttributeValue("False") ? std::optional(0.0) : std::nullopt;
}

Expr AtenCall::operator[](std::string_view name) const {
  if (const std::optional<double> number = KnownNumber(name)) return builder_.Number(*number);
  Require(Find(name).inputs.size() == 1);
  const Type& type = graph_.type(Find(name).inputs[0]);
  if (type.elements && type.rank() == 0) return builder_.Size((*type.elements)[0]);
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
  const auto* number = std::get_if<int64_t>(Find(name).setting);
  Require(number != nullptr);
  return *number;
}

Axes AtenCall::integers(std::string_view name) const {
  if (!has(name)) return {};
  const auto* given = std::get_if<Axes>(Find(name).setting);
  return given ? *given : Axes{integer(name, 0)};
}

std::string AtenCall::text(std::string_view name, const std::string& fallback) const {
  if (!has(name)) return fallback;
  const auto* text = std::get_if<std::string>(Find(name).setting);
  Require(text != nullptr);
  return *text;
}

int64_t AtenCall::length(std::string_view name) const {
  if (const auto* numbers = std::get_if<Axes>(Find(name).setting)) return std::ssize(*numbers);
  return std::ranges::count(text(name, ""), ',') + 1;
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
