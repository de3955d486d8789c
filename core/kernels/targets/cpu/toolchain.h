// Runs the C compiler on one kernel, within limits.
#pragma once

#include <chrono>

#include "core/base/status.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

struct Toolchain {
  std::string compiler = "cc";  // GCC 12 or Clang 14, or later.
  std::chrono::seconds time_limit{30};
  size_t memory_limit = size_t{1} << 30U;  // Of each process's address space.
};

// Gives a shared library's bytes.
StatusOr<std::string> CompileSource(const Toolchain& toolchain, std::string_view source, const Target& target,
                                    const std::stop_token& stop);

// A digest of the compiler's file, the version that it states and the code that it makes of a small source.
// The last two see through a wrapper, to the compiler, options, assembler and linker behind it. Fails only if
// it is stopped.
StatusOr<std::string> IdentifyCompiler(Toolchain toolchain, const std::stop_token& stop);

// Changes when the compiler's file does, and is cheap enough for each request.
std::string CompilerStamp(const Toolchain& toolchain);

}  // namespace graphkiln::kernels
