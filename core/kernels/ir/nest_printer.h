// A loop nest as text for people. Nothing parses it.
#pragma once

#include <string>

#include "core/kernels/ir/loop_nest.h"

namespace graphkiln::kernels {

// Buffers are b0, b1 and so on, parameters n0, loop indices i0, and values v0. `(v0 < n0)` is a
// gather's index with its bound. The nest must be valid.
std::string ToString(const LoopNest& nest);

}  // namespace graphkiln::kernels
