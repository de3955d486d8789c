// Compiled kernels by their source and compiler, for every graph and caller. No caller's text is in a source,
// so none can poison another's.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <span>

#include "core/kernels/targets/target.h"
#include "server/parts/compiler_identity.h"
#include "server/parts/lru.h"
#include "server/store/shared_store.h"

namespace graphkiln {

// Calls work(0) to work(count - 1), on as many threads as are free, and returns when all have.
using Spread = std::function<void(size_t count, const std::function<void(size_t)>& work)>;

enum class KernelOutcome : uint8_t { kCached, kCompiled, kFailed };

// Thread-safe. A kernel counts towards the share of the caller who brought it. Failures are not kept.
class KernelCache {
 public:
  // `count` hears how each kernel fared, on any thread. `store` may be null, and otherwise outlives the
  // cache.
  KernelCache(kernels::Toolchain toolchain, size_t max_bytes, std::function<void(KernelOutcome)> count,
              SharedStore* store = nullptr)
      : toolchain_(std::move(toolchain)),
        compilers_(toolchain_),
        count_(std::move(count)),
        store_(store),
        binaries_(max_bytes) {}

  CompilerIdentities& compilers() { return compilers_; }

  // `compiler` is the identity that the request began with.
  std::vector<StatusOr<std::string>> Get(std::span<const std::string> sources, const kernels::Target& target,
                                         const std::string& compiler, const std::string& caller,
                                         const std::stop_token& stop, const Spread& spread);
  // Of memory.
  void Clear();

 private:
  std::optional<std::string> Find(const std::string& key);
  // Unless the cache has been cleared since `clearings_` had that value.
  void Keep(const std::string& key, const std::string& binary, const std::string& caller, size_t clearings);
  // Brings into `binaries` what memory or the store has.
  void FindAll(std::span<const std::string> keys, SharedStore::Visit& visit, const std::string& caller,
               size_t clearings, std::span<StatusOr<std::string>> binaries);

  const kernels::Toolchain toolchain_;
  CompilerIdentities compilers_;
  const std::function<void(KernelOutcome)> count_;
  SharedStore* const store_;
  std::atomic<size_t> clearings_ = 0;
  std::mutex mutex_;  // Guards the binaries.
  Lru<std::string> binaries_;
};

}  // namespace graphkiln
