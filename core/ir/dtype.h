// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace graphkiln {

// Numbered as in ONNX. Only those that code refers to are listed; any other number is carried along.
enum class DType : uint8_t {
  kUnknown = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kString = 8,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kC64 = 14,
  kC128 = 15,
  kBF16 = 16,
};

// kUnknown for a number that no version of ONNX could mean.
DType DTypeFromOnnx(int64_t number);

std::string ToString(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

// 0 for strings and for types newer than this release.
int BitWidth(DType dtype);

// The types that graphkiln can compute with: a double holds each float, an int64_t each integer or bool.
bool IsFloat(DType dtype);
bool IsIntegral(DType dtype);
inline bool IsInteger(DType dtype) { return IsIntegral(dtype) && dtype != DType::kBool; }
inline bool IsComputable(DType dtype) { return IsFloat(dtype) || IsIntegral(dtype); }
// Its elements can be copied one by one, whatever they mean.
inline bool IsMovable(DType dtype) { return BitWidth(dtype) >= 8 && BitWidth(dtype) <= 64; }

}  // namespace graphkiln
