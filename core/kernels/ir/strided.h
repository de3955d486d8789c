// Where a tensor's elements lie in a buffer.
#pragma once

#include "core/kernels/ir/axes.h"

namespace graphkiln::kernels {

struct Strided {
  const Graph* graph = nullptr;  // For its estimates of symbolic sizes.
  ValueId buffer;
  Dims shape;
  Dims strides;
  Dim offset = 0;

  // All of a value, as its type says.
  static Strided Whole(const Graph& graph, ValueId value);

  // Its axes from the outermost to the innermost. One that repeats its elements goes with the next.
  Axes Order() const;
  // An estimate of how many different elements it has.
  double Volume() const;
  // An estimate of how many elements lie from its first to its last.
  double Span() const;
  // The strides of axes of size 1 say nothing.
  bool LiesLike(const Dims& other_strides) const;
  // It has neither gaps nor repeats.
  bool IsDense() const;

  Strided Permuted(const Axes& axes) const;
  Strided BroadcastTo(const Dims& wider) const;
  Strided Sliced(int64_t axis, const Dim& start, int64_t step, const Dims& narrower) const;
  // Nothing if no strides can do it.
  std::optional<Strided> Reshaped(const Dims& other) const;
  // An order in which a copy could be reshaped, as near as can be to the present one.
  Axes OrderToReshape(const Dims& other) const;
};

// Without gaps, with the axes in that order.
Dims DenseStrides(const Dims& shape, const Axes& order);
// Row-major strides are left out, as everywhere.
Type StridedType(DType dtype, const Dims& shape, const Dims& strides);

}  // namespace graphkiln::kernels
