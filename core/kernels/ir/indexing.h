// Reading a tensor at indices that a kernel computes or loads.
//
// A gather's first input is its table, and then comes an index for each of the table's first axes. The
// table's other axes, the indices and any fallback all have the result's shape.
#pragma once

#include "core/kernels/ir/expr.h"

namespace graphkiln::kernels {

// The index along `axis` of each element of that shape, counted from `start`.
Expr PositionIn(ExprBuilder& builder, const Dims& shape, int64_t axis, const Dim& start = 0);

// A table in which those axes of x come first, and leave axes of size 1 in their places.
Expr TableOf(const Expr& x, const Axes& axes);

// The table's other axes are broadcast to the indices' shape. An index out of range gives the fallback, which
// has the table's element type. With none, the kernel fails.
Expr Gather(const Expr& table, const std::vector<Expr>& indices, const std::optional<Expr>& fallback = {});

// `base`, with `part` laid over it from `starts` along `axes`. What sticks out is cut off. Along the other
// axes, both have the same sizes.
Expr Overlay(const Expr& base, const Expr& part, const Axes& axes, const Dims& starts);

}  // namespace graphkiln::kernels
