// The C that every kernel starts with.
#pragma once

#include <string>

#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

// A reduction by columns goes by chunks of rows. Each chunk has an f64 of its own for each accumulator and
// result.
inline constexpr int kMostChunks = 64;
inline constexpr int kLeastRowsInChunk = 32;

std::string Prelude(const Target& target);

}  // namespace graphkiln::kernels
