// Steps that the evaluation of many ops shares. Inference has accepted the inputs, and the result is not
// empty.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/ir/op_call.h"

namespace graphkiln::ops {

using Numbers = std::vector<int64_t>;

inline Numbers ResultShape(const OpCall& call) { return *call.result().static_shape(); }
inline Tensor ResultFromBytes(const OpCall& call, std::string bytes) {
  return {call.result().dtype, ResultShape(call), Bytes(std::move(bytes))};
}
template <typename T>
Tensor ResultFromElements(const OpCall& call, const std::vector<T>& elements) {
  return MakeTensor(call.result().dtype, ResultShape(call), elements);
}

// The bytes in one step along `axis - 1`: all that lies in the axes from `axis` on.
size_t BytesFromAxis(const Tensor& tensor, size_t axis);

// In elements, for a row-major layout.
Numbers Strides(const Numbers& shape);

// The tensor of that shape whose element (i, j, ...) is source[offset + i * strides[0] + j * strides[1] ...].
Tensor CopyStrided(const Tensor& source, Numbers shape, const Numbers& strides, int64_t offset = 0);

Tensor BroadcastTo(const Tensor& source, const Numbers& shape);

// An input's elements, one for each element of the result.
template <typename T>
std::vector<T> BroadcastElements(const OpCall& call, size_t input) {
  return ReadElements<T>(BroadcastTo(*call.data(input), ResultShape(call)));
}

// Calls `kernel` with a zero of the type in which `dtype` is computed.
template <typename Kernel>
std::optional<Tensor> WithComputeType(DType dtype, Kernel kernel) {
  if (IsIntegral(dtype)) return kernel(int64_t{});
  return dtype == DType::kF64 ? kernel(double{}) : kernel(float{});
}

// Combines the broadcast inputs from left to right, in the first input's type.
template <typename Combine>
std::optional<Tensor> EvaluateBroadcast(const OpCall& call) {
  return WithComputeType(call.type(0).dtype, [&]<typename T>(T) -> std::optional<Tensor> {
    std::vector<T> result = BroadcastElements<T>(call, 0);
    for (size_t input = 1; input < call.input_count(); ++input) {
      if (!call.has(input)) return std::nullopt;
      const std::vector<T> other = BroadcastElements<T>(call, input);
      for (size_t i = 0; i < result.size(); ++i) result[i] = static_cast<T>(Combine()(result[i], other[i]));
    }
    return ResultFromElements(call, result);
  });
}

}  // namespace graphkiln::ops
