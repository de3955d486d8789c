#include "core/kernels/aten/call.h"

#include <ranges>
#include <utility>

#include "core/ir/pytorch.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostLoops = 12;

int64_t FromFront(int64_t axis, int64_t rank) {
  Require(-rank <= axis && axis < rank);
  return axis < 0 ? axis + rank : axis;
}

bool Holds(DType dtype, int64_t number) {
  switch (dtype) {
    case DType::kU8: return std::in_range<uint8_t>(number);
    case DType::kI8: return std::in_range<int8_t>(number);
    case DType::kI16: return std::in_range<int16_t>(number);
    case DType::kI32: return std::in_range<int32_t>(number);
    default: return dtype == DType::kI64;
  }
}

bool ConvertsAsPyTorchDoes(const Expr& operand, DType result) {
  const DType dtype = operand.dtype();
  if (IsInteger(result)) return IsStorable(dtype) && IsIntegral(dtype);
  if (dtype == DType::kF64) return operand.rank() == 0 && result != DType::kBool;
  // Some ops take a single element as a number, and do not narrow it.
  return IsStorable(dtype) && !(IsInteger(dtype) && IsNarrowFloat(result) && Product(operand.shape()).Is(1));
}

}  // namespace

bool IsKnownTensor(const Type& type) {
  return BitWidth(type.dtype) >= 8 && type.shape && type.shape->size() <= kMostLoops && !type.elements &&
         std::ranges::all_of(*type.shape, &Dim::known) && Product(*type.shape).known() &&
         (!type.strides || std::ranges::all_of(*type.strides, &Dim::known));
}

AtenCall::AtenCall(ExprBuilder& builder, NodeId node, std::string_view signature, const CallSite& site)
    : builder_(builder), graph_(builder.graph()), node_(node), site_(site) {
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

const Tensor* AtenCall::ScalarConstant(std::string_view name) const {
  const Tensor* constant = Find(name).inputs.size() == 1 ? graph_.constant(Find(name).inputs[0]) : nullptr;
  return constant && !constant->weight && constant->shape.empty() && IsComputable(constant->dtype) ? constant
                                                                                                   : nullptr;
}

std::optional<double> AtenCall::KnownNumber(std::string_view name) const {
  if (const Tensor* constant = ScalarConstant(name)) return ReadElements<double>(*constant)[0];
  if (const auto* real = Stated<double>(name)) return *real;
  if (const std::optional<int64_t> whole = KnownInteger(name)) return static_cast<double>(*whole);
  return std::nullopt;
}

std::optional<int64_t> AtenCall::KnownInteger(std::string_view name) const {
  if (const Tensor* constant = ScalarConstant(name); constant && constant->dtype == DType::kI64)
    return ReadElements<int64_t>(*constant)[0];
  if (const auto* whole = Stated<int64_t>(name)) return *whole;
  if (const auto* flag = Stated<bool>(name)) return *flag ? 1 : 0;
  return std::nullopt;
}

std::optional<Dim> AtenCall::KnownSize(std::string_view name) const {
  if (const auto* size = Stated<Dim>(name)) return *size;
  const std::span<const ValueId> inputs = Find(name).inputs;
  if (inputs.size() != 1 || !graph_.type(inputs[0]).is_number()) return std::nullopt;
  return graph_.type(inputs[0]).elements->front();
}

bool AtenCall::is_number(std::string_view name) const { return KnownNumber(name) || KnownSize(name); }

DType AtenCall::dtype(std::string_view name) const {
  if (Find(name).inputs.size() == 1) return graph_.type(Find(name).inputs[0]).dtype;
  Require(is_number(name));
  if (Stated<bool>(name)) return DType::kBool;
  return Stated<double>(name) ? DType::kF64 : DType::kI64;
}

// Out of range, some of PyTorch's ops wrap a number around and others refuse it.
Expr AtenCall::WholeNumber(std::string_view name, DType dtype) const {
  constexpr const char* kReason = "a number that its integer type may not hold";
  std::optional<int64_t> whole = KnownInteger(name);
  if (const std::optional<double> real = KnownNumber(name); !whole && real && IsWhole(*real))
    whole = static_cast<int64_t>(*real);
  if (whole) {
    Require(Holds(dtype, *whole), kReason);
    return builder_.Integer(*whole);
  }
  const std::optional<Dim> size = KnownSize(name);
  Require(size && dtype == DType::kI64 && this->dtype(name) == DType::kI64, kReason);
  return builder_.Size(*size, DType::kI64);
}

// A backward op gives nothing in the place of a gradient that is not wanted.
DType AtenCall::ResultDType() const {
  for (const ValueId output : graph_.node(node_).outputs) {
    if (output && graph_.type(output).dtype != DType::kUnknown) return graph_.type(output).dtype;
  }
  return DType::kUnknown;
}

Expr AtenCall::operator[](std::string_view name) const {
  const DType wanted = ResultDType();
  if (IsInteger(wanted) && is_number(name)) return WholeNumber(name, wanted);
  // Through a double, it would be rounded twice.
  if (const std::optional<int64_t> whole = KnownInteger(name); whole && !FitsDouble(*whole))
    return builder_.Number(static_cast<float>(*whole));
  if (const std::optional<double> number = KnownNumber(name)) return builder_.Number(*number);
  if (const std::optional<Dim> size = KnownSize(name)) return builder_.Size(*size);
  const Expr operand = tensor(name);
  Require(ConvertsAsPyTorchDoes(operand, wanted), "an element type that kernels lack");
  return IsInteger(operand.dtype()) && wanted != DType::kBool ? Cast(operand, wanted) : operand;
}

Expr AtenCall::Or(std::string_view name, double fallback) const {
  if (has(name)) return (*this)[name];
  return IsInteger(ResultDType()) ? builder_.Integer(static_cast<int64_t>(fallback))
                                  : builder_.Number(fallback);
}

Expr AtenCall::Read(ValueId value) const {
  Require(IsKnownTensor(graph_.type(value)) && graph_.constant(value) == nullptr,
          "a tensor of unknown layout");
  Require(!Product(ShapeOf(graph_, value)).Is(0), "an empty tensor");
  return site_.read(value);
}

Expr AtenCall::tensor(std::string_view name) const {
  Require(Find(name).inputs.size() == 1);
  return Read(Find(name).inputs[0]);
}

bool AtenCall::Is(std::string_view name, ValueId value) const {
  return StandsFor(site_.formulas, tensor(name).value, value);
}

std::vector<Expr> AtenCall::tensors(std::string_view name) const {
  std::vector<Expr> all;
  for (const ValueId input : Find(name).inputs) {
    if (!IsKnownTensor(graph_.type(input)) || !Product(ShapeOf(graph_, input)).Is(0))
      all.push_back(Read(input));
  }
  Require(!all.empty(), "an empty tensor");
  return all;
}

std::vector<std::optional<Expr>> AtenCall::optional_tensors(std::string_view name) const {
  const auto* items = Stated<Argument::List>(name);
  Require(items != nullptr);
  std::vector<std::optional<Expr>> all;
  size_t next = 0;
  for (const Argument& item : *items) {
    Require(item.as<Argument::Input>() != nullptr || item.as<Argument::None>() != nullptr);
    all.push_back(item.as<Argument::Input>() ? std::optional(Read(Find(name).inputs[next++])) : std::nullopt);
  }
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

Dims AtenCall::sizes(std::string_view name) const {
  const auto* items = Stated<Argument::List>(name);
  Require(items != nullptr);
  Dims all;
  for (const Argument& item : *items) all.push_back(item.size());
  Require(std::ranges::all_of(all, &Dim::known));
  return all;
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
