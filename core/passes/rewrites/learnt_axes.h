// Whether a value's mean along an axis is of the order of its spread.
#pragma once

#include "core/passes/rewriting/match.h"

namespace graphkiln::rewrites {

// True where each place along the axis has weights of its own, as a layer's channels and an embedding's
// columns do. Nothing can be said of raw readings. A negative axis counts from the end.
bool IsLearntAlong(const Match& m, ValueId value, int64_t axis);

}  // namespace graphkiln::rewrites
