// What turns a kernel's source into a binary. Several targets may share one compiler.
#pragma once

#include <chrono>
#include <string>

#include "core/base/status.h"

namespace graphkiln::kernels {

// The operator's settings for all compilers.
struct Toolchain {
  std::string c_compiler = "cc";           // GCC 11 or Clang 14, or later.
  std::string nvrtc_library;               // Empty to look for one.
  std::chrono::seconds time_limit{30};     // For one kernel.
  size_t memory_limit = size_t{1} << 30U;  // Of each process's address space.
};

// Thread-safe.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // `text` is a prelude and a kernel's source, and `target` the name of the target that wrote them.
  virtual StatusOr<std::string> Compile(const Toolchain& toolchain, std::string_view text,
                                        std::string_view target, const std::stop_token& stop) const = 0;

  // A digest that differs between installations which could make different code. Caches key on it. It may be
  // slow, and fails only if it is stopped.
  virtual StatusOr<std::string> Identify(const Toolchain& toolchain, const std::stop_token& stop) const = 0;

  // Changes when the compiler is replaced, and is cheap enough for each request.
  virtual std::string Stamp(const Toolchain& toolchain) const = 0;
};

}  // namespace graphkiln::kernels
