#include "core/kernels/targets/cpu/c_text.h"

#include <cmath>

#include <fmt/format.h>

namespace graphkiln::kernels::cpu {

std::string CType(DType dtype) { return dtype == DType::kBool ? "boolean" : ToString(dtype); }

std::string CSize(Size size) { return fmt::format("{}{}", size.is_parameter ? "n" : "", size.value); }

std::string CFloat(double number) {
  if (std::isnan(number)) return "__builtin_nanf(\"\")";
  if (std::isinf(number)) return number < 0 ? "-__builtin_inff()" : "__builtin_inff()";
  return fmt::format("(f32){:a}", number);
}

// In decimal, C cannot write the least one.
std::string CInteger(int64_t number) { return fmt::format("(i64){:#x}ull", static_cast<uint64_t>(number)); }

std::string_view PrefixFor(DType dtype) { return IsInteger(dtype) ? "i_" : ""; }

std::string FirstLane(const LoopNest& nest, size_t value) {
  return fmt::format("v{}{}[0]", value, IsInteger(nest.instructions[value].dtype) ? ".low" : "");
}

std::string CLoad(DType dtype, std::string_view pointer, Size stride) {
  if (stride.Is(0)) return fmt::format("{}splat(get_{}({}))", PrefixFor(dtype), CType(dtype), pointer);
  if (stride.Is(1)) return fmt::format("load_{}({}, lanes)", CType(dtype), pointer);
  return fmt::format("gather_{}({}, {}, lanes)", CType(dtype), pointer, CSize(stride));
}

// Between integers and floats, 32 bits are much faster than 64.
std::string CCopy(DType from, DType to, std::string_view value) {
  if (IsInteger(from) && IsIntegral(to)) return fmt::format("i_copy_{}({})", CType(to), value);
  if (IsInteger(from))
    return fmt::format("k_copy_{}(from_i{}({}))", CType(to), from == DType::kI64 ? 64 : 32, value);
  if (IsInteger(to))
    return fmt::format("i_copy_{}(to_i{}({}))", CType(to),
                       to == DType::kI64 && from != DType::kBool ? 64 : 32, value);
  return fmt::format("k_copy_{}({})", CType(to), value);
}

}  // namespace graphkiln::kernels::cpu
