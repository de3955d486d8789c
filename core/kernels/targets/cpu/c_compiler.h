// Runs the machine's C compiler on one kernel, within limits.
#pragma once

#include "core/kernels/targets/compiler.h"

namespace graphkiln::kernels::cpu {

// Its binaries are shared libraries.
const Compiler& CCompiler();

}  // namespace graphkiln::kernels::cpu
