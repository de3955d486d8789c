// A compiled kernel as an executable holds it: its code, and what the checker needs of its loop nest.
#pragma once

#include "core/kernels/passes/passes.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

void WriteKernel(const kernels::CompiledKernel& kernel, v1::Kernel& proto);

}  // namespace graphkiln::executable
