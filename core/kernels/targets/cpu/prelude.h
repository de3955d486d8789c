// The C that every kernel starts with.
#pragma once

#include <string>

namespace graphkiln::kernels::cpu {

// A reduction across rows goes by chunks of rows. Each chunk has an f64 of its own for each accumulator and
// column.
inline constexpr int kMostChunks = 64;
inline constexpr int kLeastRowsInChunk = 32;

// For vectors of that many floats.
std::string PreludeFor(int lanes);

}  // namespace graphkiln::kernels::cpu
