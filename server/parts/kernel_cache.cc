#include "server/parts/kernel_cache.h"

#include <atomic>

#include "core/base/digest.h"

namespace graphkiln {

std::vector<StatusOr<std::string>> KernelCache::Get(std::span<const std::string> sources,
                                                    const kernels::Target& target,
                                                    const std::string& compiler, const std::stop_token& stop,
                                                    const Spread& spread) {
  // A compiler that hangs would otherwise hold the request for its time limit again and again.
  constexpr size_t kMostFailures = 4;
  std::atomic<size_t> failures = 0;
  std::vector<StatusOr<std::string>> binaries(sources.size(),
                                              Internal("other kernels had failed to compile"));
  spread(sources.size(), [&](size_t i) {
    try {
      if (failures < kMostFailures) binaries[i] = GetOne(sources[i], target, compiler, stop);
    } catch (const std::exception& error) {
      binaries[i] = Internal("a kernel was abandoned: {}", error.what());
    }
    if (binaries[i].ok() || stop.stop_requested()) return;
    ++failures;
    count_(KernelOutcome::kFailed);
  });
  return binaries;
}

StatusOr<std::string> KernelCache::GetOne(const std::string& source, const kernels::Target& target,
                                          const std::string& compiler, const std::stop_token& stop) {
  const std::string key = Digest(source) + compiler + std::string(target.name());
  std::unique_lock lock(mutex_);
  if (const std::string* binary = binaries_.Find(key)) {
    count_(KernelOutcome::kCached);
    return *binary;
  }
  lock.unlock();
  GK_ASSIGN_OR_RETURN(std::string binary, target.compiler().Compile(toolchain_, source, target.name(), stop));
  count_(KernelOutcome::kCompiled);
  if (!compilers_.IsStill(target.compiler(), compiler, stop)) return binary;
  lock.lock();
  binaries_.Put(key, binary, binary.size());
  return binary;
}

void KernelCache::Clear() {
  const std::scoped_lock lock(mutex_);
  binaries_.Clear();
}

}  // namespace graphkiln
