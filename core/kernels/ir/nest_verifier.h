// The rules of a loop nest, on which targets and the printer rely.
#pragma once

#include "core/base/status.h"
#include "core/kernels/ir/loop_nest.h"

namespace graphkiln::kernels {

// INTERNAL, with the first rule that is broken.
Status Verify(const LoopNest& nest);

}  // namespace graphkiln::kernels
