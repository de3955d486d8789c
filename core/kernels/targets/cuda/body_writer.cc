#include "core/kernels/targets/cuda/body_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

namespace graphkiln::kernels::cuda {
namespace {

using rows::Accumulator;

std::string_view ValueType(DType dtype) { return IsInteger(dtype) ? "i64" : "f32"; }

std::string FloatText(double number) {
  const auto rounded = static_cast<float>(number);
  return std::isfinite(rounded) ? fmt::format("{:a}f", static_cast<double>(rounded))
                                : fmt::format("__uint_as_float({:#x}u)", std::bit_cast<uint32_t>(rounded));
}

// As PyTorch's casts go on the device: a float becomes a byte without sign by way of 64 bits.
std::string CopyText(DType from, DType to, size_t value) {
  const bool is_narrow = !IsInteger(from) && IsInteger(to) && to != DType::kI64 && to != DType::kU8;
  return fmt::format("rounded<{}>(({})v{})", DTypeName(to), is_narrow ? "i32" : ValueType(to), value);
}

std::string NumberText(Size size) { return fmt::format("{}{}", size.is_parameter ? "n" : "", size.value); }

// Computed in `type`, and for lane `l` or else for the first.
std::string Offset(const AffineIndex& index, std::string_view type, bool in_lane) {
  std::string text = fmt::format("({}){}", type, NumberText(index.offset));
  for (size_t loop = 0; loop < index.strides.size(); ++loop) {
    const Size stride = index.strides[loop];
    if (stride.Is(0)) continue;
    const bool has_lanes = in_lane && loop + 1 == index.strides.size();
    text += has_lanes ? fmt::format(" + (i{} + l)", loop) : fmt::format(" + i{}", loop);
    if (!stride.Is(1)) text += fmt::format(" * ({}){}", type, NumberText(stride));
  }
  return text;
}

}  // namespace

std::string DTypeName(DType dtype) { return absl::AsciiStrToUpper(ToString(dtype)); }

std::string SizeText(Size size) { return "(Index)" + NumberText(size); }

void BodyWriter::Append(std::string_view line) {
  depth_ -= static_cast<int>(line.starts_with('}'));
  text_.append(2 * static_cast<size_t>(depth_), ' ').append(line).push_back('\n');
  depth_ += static_cast<int>(line.ends_with('{'));
}

void BodyWriter::DeclareArguments() {
  for (size_t i = 0; i < nest_.parameter_count; ++i) Line("const i64 n{0} = call.n[{0}];", i);
  for (size_t i = 0; i < nest_.buffers.size(); ++i)
    Line("auto* const b{0} = in_global<{1}::Bits>(call.data[{0}]);", i, DTypeName(nest_.buffers[i].dtype));
}

std::string BodyWriter::Trips(size_t first, size_t end) const {
  std::vector<std::string> sizes;
  for (size_t loop = first; loop < end; ++loop) sizes.push_back(SizeText(nest_.loops[loop].size));
  return sizes.empty() ? "(Index)1" : fmt::format("({})", fmt::join(sizes, " * "));
}

std::string BodyWriter::Pointer(size_t position) const {
  const Address& address = *nest_.instructions[position].Get<Address>();
  return fmt::format("(b{} + ({}))", address.buffer, Offset(address.index, "Index", false));
}

bool BodyWriter::IsStaged(size_t position) const { return std::ranges::count(mapping_.staged, position) > 0; }

// A variance needs that of both its sums.
bool BodyWriter::IsInDouble(size_t accumulator) const {
  Accumulator squares = schedule_.accumulators[accumulator];
  const bool is_sum =
      squares.kind == Accumulator::Kind::kSum || squares.kind == Accumulator::Kind::kSumOfSquares;
  squares.kind = Accumulator::Kind::kSumOfSquares;
  return is_sum && std::ranges::count(schedule_.accumulators, squares) > 0;
}

std::string BodyWriter::Reduction(size_t accumulator, bool of_partials) const {
  const Accumulator& wanted = schedule_.accumulators[accumulator];
  const std::string_view type = ValueType(nest_.instructions[wanted.operand].dtype);
  if (wanted.kind == Accumulator::Kind::kMax) return fmt::format("Max<{}>", type);
  if (wanted.kind == Accumulator::Kind::kMin) return fmt::format("Min<{}>", type);
  return fmt::format("Sum<{}>", type == "f32" && (of_partials || IsInDouble(accumulator)) ? "f64" : type);
}

std::string BodyWriter::Term(size_t accumulator) const {
  const Accumulator& wanted = schedule_.accumulators[accumulator];
  return wanted.kind == Accumulator::Kind::kSumOfSquares ? fmt::format("(f64)v{0} * v{0}", wanted.operand)
                                                         : fmt::format("v{}", wanted.operand);
}

std::string BodyWriter::ResultOfReduction(const rows::Step& step) const {
  const Prim prim = nest_.instructions[step.instruction].prim;
  const size_t first_inner = nest_.FirstLoop(LoopRole::kInner);
  const std::string count = step.is_column ? Trips(nest_.FirstLoop(LoopRole::kOuter), first_inner)
                                           : Trips(first_inner, nest_.loops.size());
  if (prim == Prim::kMean) return fmt::format("a{} / {}", step.accumulators[0], count);
  if (!IsSpread(prim)) return fmt::format("a{}", step.accumulators[0]);
  return fmt::format("{}(variance({}, a{}))", prim == Prim::kDeviation ? "sqrt" : "", count,
                     fmt::join(step.accumulators, ", a"));
}

std::string BodyWriter::Expression(const rows::Step& step, bool in_lane) const {
  const Instruction& instruction = nest_.instructions[step.instruction];
  if (instruction.prim == Prim::kLoad)
    return fmt::format("{}::decode(*{})", DTypeName(instruction.dtype), Pointer(step.instruction));
  if (const auto* number = instruction.Get<int64_t>())
    return fmt::format("(i64){:#x}ull", static_cast<uint64_t>(*number));
  if (const auto* number = instruction.Get<double>()) return FloatText(*number);
  if (const auto* size = instruction.Get<Size>()) return NumberText(*size);
  if (const auto* index = instruction.Get<AffineIndex>()) return Offset(*index, "i64", in_lane);
  if (instruction.Has<ReductionDomain>()) return ResultOfReduction(step);
  if (instruction.prim == Prim::kCopy)
    return CopyText(nest_.instructions[step.operands[0]].dtype, instruction.dtype, step.operands[0]);
  return fmt::format("k_{}(v{})", InfoOf(instruction.prim).name, fmt::join(step.operands, ", v"));
}

void BodyWriter::WriteValue(const rows::Step& step, bool in_lane) {
  const Instruction& instruction = nest_.instructions[step.instruction];
  const std::string_view type = ValueType(instruction.dtype);
  if (KindOf(instruction.prim) != Kind::kIndexing)
    return Line("const {} v{} = {};", type, step.instruction, Expression(step, in_lane));

  const Address& address = *instruction.Get<Address>();
  const std::string_view is_wanted = in_lane ? "l < lanes" : "is_active";
  std::string offset = fmt::format("{} ? {} : -1", is_wanted, Offset(address.index, "i64", in_lane));
  for (size_t axis = 0; axis < address.indexed.size(); ++axis) {
    const auto& [size, stride] = address.indexed[axis];
    offset = fmt::format("locate({}, v{}, {}, {})", offset, step.operands[axis], NumberText(size),
                         NumberText(stride));
  }
  const bool fails = instruction.prim == Prim::kGather;
  Line("const i64 at{} = {};", step.instruction, offset);
  if (fails) Line("is_in_range &= at{} >= 0 || !({});", step.instruction, is_wanted);
  Line("const {0} v{1} = gather_or<{2}>(b{3}, at{1}, {4});", type, step.instruction,
       DTypeName(instruction.dtype), address.buffer, fails ? "0" : fmt::format("v{}", step.operands.back()));
}

void BodyWriter::WriteScalarStep(const rows::Step& step, std::string_view stores_if) {
  const Instruction& instruction = nest_.instructions[step.instruction];
  if (instruction.prim != Prim::kStore) return WriteValue(step, false);
  Line("if ({}) *{} = {}::encode(v{});", stores_if, Pointer(step.instruction), DTypeName(instruction.dtype),
       step.operands[0]);
}

// A store rounds as a copy to its type does, so it may take what that copy read.
size_t BodyWriter::Unrounded(size_t value, std::span<const size_t> steps, int pass) const {
  const Instruction& copy = nest_.instructions[value];
  const bool is_computed_here =
      std::ranges::count(steps, value) > 0 && !schedule_.steps[value].IsReloadedIn(pass);
  const bool only_rounds = copy.prim == Prim::kCopy && IsNarrowFloat(copy.dtype) &&
                           !IsInteger(nest_.instructions[copy.operands[0]].dtype);
  return is_computed_here && only_rounds ? copy.operands[0] : value;
}

void BodyWriter::MoveVector(std::string_view verb, size_t vector, size_t address) {
  const Size stride = nest_.instructions[address].index()->strides.back();
  if (IsStaged(address))
    return Line("x{}.{}(t{}.at[y] + x * {}, 1, lanes);", vector, verb, address, mapping_.lanes);
  Line("x{}.{}({}, {}lanes);", vector, verb, Pointer(address), stride.Is(1) ? "" : SizeText(stride) + ", ");
}

void BodyWriter::WriteVectorSteps(std::span<const size_t> steps, int pass,
                                  std::span<const std::string> for_each_lane) {
  // The instruction whose address a step's vector has.
  const auto address_of = [&](const rows::Step& step) -> std::optional<size_t> {
    if (step.IsReloadedIn(pass)) return step.kept_by;
    const Instruction& instruction = nest_.instructions[step.instruction];
    const bool is_vector = instruction.prim == Prim::kStore ||
                           (instruction.prim == Prim::kLoad && !instruction.index()->strides.back().Is(0));
    return is_vector ? std::optional(step.instruction) : std::nullopt;
  };
  const auto is_store = [&](size_t position) { return nest_.instructions[position].prim == Prim::kStore; };
  for (const size_t position : steps) {
    const std::optional<size_t> address = address_of(schedule_.steps[position]);
    if (address)
      Line("Vector<{}, {}> x{};", DTypeName(nest_.instructions[position].dtype), mapping_.lanes, position);
    if (address && !is_store(position)) MoveVector("load", position, *address);
    if (!address && nest_.instructions[position].prim == Prim::kLoad)
      WriteValue(schedule_.steps[position], false);
  }
  Line("UNROLLED for (int l = 0; l < {}; ++l) {{", mapping_.lanes);
  for (const size_t position : steps) {
    const rows::Step& step = schedule_.steps[position];
    if (is_store(position)) {
      Line("x{}.set(l, v{});", position, Unrounded(step.operands[0], steps, pass));
    } else if (address_of(step)) {
      Line("const auto v{0} = x{0}.get(l);", position);
    } else if (nest_.instructions[position].prim != Prim::kLoad) {
      WriteValue(step, true);
    }
  }
  for (const std::string& line : for_each_lane) Line("{}", line);
  Line("}}");
  for (const size_t position : steps) {
    if (is_store(position)) MoveVector("store", position, position);
  }
}

}  // namespace graphkiln::kernels::cuda
