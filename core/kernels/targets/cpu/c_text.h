// How the parts of a loop nest are spelt in C.
#pragma once

#include <string>

#include "core/kernels/ir/loop_nest.h"

namespace graphkiln::kernels::cpu {

// The prelude defines a type under each dtype's name, except the one that C has taken.
std::string CType(DType dtype);
std::string CSize(Size size);
std::string CFloat(double number);
std::string CInteger(int64_t number);

// What the names of the prelude's `splat`, `keep` and the like start with for values of this type.
std::string_view PrefixFor(DType dtype);
// The first lane of a value.
std::string FirstLane(const LoopNest& nest, size_t value);

// A vector of the elements from `pointer` on, `stride` apart.
std::string CLoad(DType dtype, std::string_view pointer, Size stride);
std::string CCopy(DType from, DType to, std::string_view value);

}  // namespace graphkiln::kernels::cpu
