#include "core/kernels/ir/nest_printer.h"

#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace graphkiln::kernels {
namespace {

std::string SizeText(Size size) { return fmt::format("{}{}", size.is_parameter ? "n" : "", size.value); }

std::string IndexText(const AffineIndex& index) {
  std::vector<std::string> terms;
  if (!index.offset.Is(0)) terms.push_back(SizeText(index.offset));
  for (size_t loop = 0; loop < index.strides.size(); ++loop) {
    const Size stride = index.strides[loop];
    if (!stride.Is(0))
      terms.push_back(fmt::format("i{}{}", loop, stride.Is(1) ? "" : "*" + SizeText(stride)));
  }
  return terms.empty() ? "0" : fmt::to_string(fmt::join(terms, " + "));
}

std::string AddressText(const Instruction& instruction) {
  const Address& address = *instruction.Get<Address>();
  std::string index = IndexText(address.index);
  for (size_t axis = 0; axis < address.indexed.size(); ++axis) {
    const auto& [size, stride] = address.indexed[axis];
    index += fmt::format(" + (v{} < {})*{}", instruction.operands[axis], SizeText(size), SizeText(stride));
  }
  const std::string element = fmt::format("b{}[{}]", address.buffer, index);
  return instruction.prim == Prim::kGatherOr ? fmt::format("{}, v{}", element, instruction.operands.back())
                                             : element;
}

std::string ArgumentsText(const LoopNest& nest, const Instruction& instruction) {
  if (const auto* number = instruction.Get<double>()) return fmt::to_string(*number);
  if (const auto* number = instruction.Get<int64_t>()) return fmt::to_string(*number);
  if (const auto* size = instruction.Get<Size>()) return SizeText(*size);
  if (const auto* index = instruction.Get<AffineIndex>()) return IndexText(*index);
  if (instruction.Has<Address>()) return AddressText(instruction);
  std::string text = fmt::format("v{}", fmt::join(instruction.operands, ", v"));
  if (instruction.Has<ReductionDomain>()) text += " over";
  for (size_t loop = 0; loop < nest.loops.size(); ++loop) {
    if (instruction.ReducesAlong(nest.loops[loop].role)) text += fmt::format(" i{}", loop);
  }
  return text;
}

std::string InstructionText(const LoopNest& nest, size_t position) {
  const Instruction& instruction = nest.instructions[position];
  if (instruction.prim == Prim::kStore)
    return fmt::format("store {}, v{}", ArgumentsText(nest, instruction), instruction.operands[0]);
  return fmt::format("v{}: {} = {} {}", position, ToString(instruction.dtype), InfoOf(instruction.prim).name,
                     ArgumentsText(nest, instruction));
}

std::string BuffersText(const LoopNest& nest, bool are_written) {
  std::vector<std::string> buffers;
  for (size_t i = 0; i < nest.buffers.size(); ++i) {
    if (nest.buffers[i].is_written == are_written)
      buffers.push_back(fmt::format("b{}: {}", i, ToString(nest.buffers[i].dtype)));
  }
  return fmt::to_string(fmt::join(buffers, ", "));
}

}  // namespace

std::string ToString(const LoopNest& nest) {
  constexpr auto kRoleNames = std::to_array<std::string_view>({"batch", "outer", "inner"});
  std::string text = fmt::format("kernel({}) -> ({})\n", BuffersText(nest, false), BuffersText(nest, true));
  std::string indent = "  ";
  for (size_t loop = 0; loop < nest.loops.size(); ++loop, indent += "  ") {
    const auto& [size, role] = nest.loops[loop];
    text += fmt::format("{}for i{} < {} ({})\n", indent, loop, SizeText(size),
                        kRoleNames.at(static_cast<size_t>(role)));
  }
  for (size_t position = 0; position < nest.instructions.size(); ++position)
    text += indent + InstructionText(nest, position) + '\n';
  return text;
}

}  // namespace graphkiln::kernels
