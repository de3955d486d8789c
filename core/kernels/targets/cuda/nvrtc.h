// NVIDIA's compiler library, in a process of its own.
#pragma once

#include "core/kernels/targets/compiler.h"

namespace graphkiln::kernels::cuda {

// Gives cubins.
const Compiler& Nvrtc();

}  // namespace graphkiln::kernels::cuda
