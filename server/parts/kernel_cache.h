// Compiled kernels by their source and compiler, for every graph and caller. No caller's text is in a source,
// so none can poison another's.
#pragma once

#include <functional>
#include <mutex>
#include <span>

#include "core/kernels/targets/target.h"
#include "server/parts/compiler_identity.h"
#include "server/parts/lru.h"

namespace graphkiln {

// Calls work(0) to work(count - 1), on as many threads as are free, and returns when all have.
using Spread = std::function<void(size_t count, const std::function<void(size_t)>& work)>;

enum class KernelOutcome : uint8_t { kCached, kCompiled, kFailed };

// Thread-safe. Failures are not kept.
class KernelCache {
 public:
  // `count` hears how each kernel fared, on any thread.
  KernelCache(kernels::Toolchain toolchain, size_t max_bytes, std::function<void(KernelOutcome)> count)
      : toolchain_(std::move(toolchain)),
        compilers_(toolchain_),
        count_(std::move(count)),
        binaries_(max_bytes) {}

  CompilerIdentities& compilers() { return compilers_; }

  // `compiler` is the identity that the request began with.
  std::vector<StatusOr<std::string>> Get(std::span<const std::string> sources, const kernels::Target& target,
                                         const std::string& compiler, const std::stop_token& stop,
                                         const Spread& spread);
  void Clear();

 private:
  StatusOr<std::string> GetOne(const std::string& source, const kernels::Target& target,
                               const std::string& compiler, const std::stop_token& stop);

  const kernels::Toolchain toolchain_;
  CompilerIdentities compilers_;
  const std::function<void(KernelOutcome)> count_;
  std::mutex mutex_;  // Guards the binaries.
  Lru<std::string> binaries_;
};

}  // namespace graphkiln
