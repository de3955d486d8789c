#include "core/ir/dtype.h"

#include <array>
#include <utility>

#include <absl/strings/numbers.h>

namespace graphkiln {
namespace {

struct Entry {
  std::string_view name;
  int bits;
};

// Indexed by DType.
constexpr auto kEntries = std::to_array<Entry>({
    {"?", 0},          {"f32", 32},   {"u8", 8},         {"i8", 8},     {"u16", 16},   {"i16", 16},
    {"i32", 32},       {"i64", 64},   {"str", 0},        {"bool", 8},   {"f16", 16},   {"f64", 64},
    {"u32", 32},       {"u64", 64},   {"c64", 64},       {"c128", 128}, {"bf16", 16},  {"f8e4m3fn", 8},
    {"f8e4m3fnuz", 8}, {"f8e5m2", 8}, {"f8e5m2fnuz", 8}, {"u4", 4},     {"i4", 4},     {"f4e2m1", 4},
    {"f8e8m0", 8},     {"u2", 2},     {"i2", 2},         {"f6e2m3", 6}, {"f6e3m2", 6},
});

constexpr std::string_view kUnlistedPrefix = "dtype";

}  // namespace

DType DTypeFromOnnx(int64_t number) {
  return std::in_range<uint8_t>(number) ? static_cast<DType>(number) : DType::kUnknown;
}

std::string ToString(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index < kEntries.size()) return std::string(kEntries[index].name);
  return std::string(kUnlistedPrefix) + std::to_string(index);
}

std::optional<DType> ParseDType(std::string_view name) {
  for (size_t index = 0; index < kEntries.size(); ++index) {
    if (kEntries[index].name == name) return static_cast<DType>(index);
  }
  int number = 0;
  if (name.starts_with(kUnlistedPrefix) &&
      absl::SimpleAtoi(std::string(name.substr(kUnlistedPrefix.size())), &number)) {
    return DTypeFromOnnx(number);
  }
  return std::nullopt;
}

int BitWidth(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return index < kEntries.size() ? kEntries[index].bits : 0;
}

bool IsFloat(DType dtype) {
  using enum DType;
  return dtype == kF32 || dtype == kF64 || dtype == kF16 || dtype == kBF16;
}

bool IsIntegral(DType dtype) {
  using enum DType;
  return dtype == kI64 || dtype == kI32 || dtype == kI16 || dtype == kI8 || dtype == kU32 || dtype == kU16 ||
         dtype == kU8 || dtype == kBool;
}

}  // namespace graphkiln
