// Writes a mapped loop nest as CUDA C++, which follows the prelude.
#pragma once

#include <string>

#include "core/kernels/targets/cuda/mapping.h"

namespace graphkiln::kernels::cuda {

// The source defines `kernel`, whose one argument is the prelude's Launch.
std::string EmitCuda(const LoopNest& nest, const rows::Schedule& schedule, const Mapping& mapping,
                     const Grid& grid);

}  // namespace graphkiln::kernels::cuda
