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

// For each element of a tensor of that shape, in order: i * strides[0] + j * strides[1] ...
Numbers Offsets(const Numbers& shape, const Numbers& strides);

// The slices of `source` at those positions along an axis. Position -1 takes a slice of `fill`'s one element.
Tensor TakeAlong(const Tensor& source, size_t axis, const Numbers& positions, std::string_view fill = {});

// A negative index counts from the end. Nothing if it is out of range.
std::optional<int64_t> Position(int64_t index, int64_t length);

// For OpDef::may_decline.
inline bool IsNotFloat(const OpCall& call) { return !IsFloat(call.type(0).dtype); }

// An input's elements, one for each element of the result.
template <typename T>
std::vector<T> BroadcastElements(const OpCall& call, size_t input) {
  return ReadElements<T>(BroadcastTo(*call.data(input), ResultShape(call)));
}

// Integers wrap, as they do in every runtime.
template <typename Operation>
struct Wrapping {
  uint64_t operator()(int64_t a, int64_t b) const {
    return Operation()(static_cast<uint64_t>(a), static_cast<uint64_t>(b));
  }
  template <typename T>
  T operator()(T a, T b) const {
    return Operation()(a, b);
  }
};

// Calls `kernel` with a zero of the type in which `dtype` is computed.
template <typename Kernel>
std::optional<Tensor> WithComputeType(DType dtype, Kernel kernel) {
  if (IsIntegral(dtype)) return kernel(int64_t{});
  return dtype == DType::kF64 ? kernel(double{}) : kernel(float{});
}

// How a small tensor lies against a large one: each of its elements meets `run` in a row, over and over.
// Nothing if it broadcasts in another way.
std::optional<size_t> RunAgainst(const Numbers& small, const Numbers& large);

// Scaling a weight is most of the arithmetic that a compile does, so this copies nothing.
template <typename Combine>
std::string CombineFloats(std::string_view large, const std::vector<float>& small, size_t run) {
  std::string bytes(large.size(), '\0');
  const auto combine_row = [&](size_t start, size_t length, auto other) {
    const char* from = large.data() + start * sizeof(float);
    char* to = bytes.data() + start * sizeof(float);
#pragma omp simd
    for (size_t i = 0; i < length; ++i) {
      using Unaligned [[gnu::aligned(1), gnu::may_alias]] = float;
      reinterpret_cast<Unaligned*>(to)[i] =
          Combine()(float{reinterpret_cast<const Unaligned*>(from)[i]}, other(i));
    }
  };
  const size_t count = large.size() / sizeof(float);
  for (size_t row = 0, length = run == 1 ? small.size() : run; row * length < count; ++row) {
    if (run == 1) {
      combine_row(row * length, length, [others = small.data()](size_t i) { return others[i]; });
    } else {
      combine_row(row * length, length, [other = small[row % small.size()]](size_t) { return other; });
    }
  }
  return bytes;
}

// Combines the broadcast inputs from left to right, in the first input's type.
template <typename Combine>
std::optional<Tensor> EvaluateBroadcast(const OpCall& call) {
  if (call.input_count() == 2 && call.has(1) && call.result().dtype == DType::kF32 &&
      call.result().shape == call.shape(0)) {
    if (const std::optional<size_t> run = RunAgainst(call.data(1)->shape, call.data(0)->shape)) {
      return ResultFromBytes(
          call, CombineFloats<Combine>(call.data(0)->bytes.view(), ReadElements<float>(*call.data(1)), *run));
    }
  }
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
