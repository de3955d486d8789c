// A gather as C. It loads whole vectors where its indices allow that, and single elements otherwise.
#pragma once

#include <functional>
#include <string>

#include "core/kernels/ir/loop_nest.h"

namespace graphkiln::kernels::cpu {

struct GatherText {
  std::string expression;
  std::string use;  // The prelude's macro that it needs, if any.
};

// Of the instruction at `position`. `element` gives an instruction's affine index at the first lane: a
// pointer for an address, and a number for a position.
GatherText CGather(const LoopNest& nest, size_t position, const std::function<std::string(size_t)>& element);

}  // namespace graphkiln::kernels::cpu
