// Constant tensors: their bytes, or a reference to bytes that stayed with the client.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/ir/type.h"

namespace graphkiln {

// What every element of a tensor is, where all are alike.
enum class Fill : uint8_t { kOther, kZeros, kOnes };

struct WeightRef {
  uint32_t id = 0;  // Means something only to the client.
  Fill fill = Fill::kOther;

  friend bool operator==(const WeightRef&, const WeightRef&) = default;
};

struct Tensor {
  DType dtype = DType::kUnknown;
  std::vector<int64_t> shape;
  // Row-major and little-endian, as ONNX's raw_data. Each string has its length, 8 bytes, before it.
  Bytes bytes;
  // When set, `bytes` is empty.
  std::optional<WeightRef> weight;

  Type type() const { return {dtype, Dims(shape.begin(), shape.end())}; }
  // For a tensor that has passed FindFault.
  size_t count() const;

  friend bool operator==(const Tensor&, const Tensor&) = default;
};

// Says how the shape is impossible or the bytes do not match it, or nothing.
std::optional<std::string> FindFault(const Tensor& tensor);

// kZeros means +0 throughout. Stops at the first element that differs, and so reads little of a real weight.
Fill FillOf(const Tensor& tensor);

// T is float, double or int64_t, and the element type is computable. Both convert as static_cast does;
// narrow floats round to nearest even.
template <typename T>
std::vector<T> ReadElements(const Tensor& tensor);
template <typename T>
Tensor MakeTensor(DType dtype, std::vector<int64_t> shape, const std::vector<T>& elements);

// Nothing unless it has one element, which is a number and at hand.
std::optional<double> OnlyElementOf(const Tensor& tensor);

inline Tensor Int64Vector(const std::vector<int64_t>& elements) {
  return MakeTensor(DType::kI64, {static_cast<int64_t>(elements.size())}, elements);
}

// The elements of a tensor of strings, and back. Nothing if the bytes are not well formed.
std::optional<std::vector<std::string_view>> UnpackStrings(const Bytes& bytes);
Bytes PackStrings(std::span<const std::string_view> strings);

}  // namespace graphkiln
