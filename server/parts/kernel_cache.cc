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
  std::vector<StatusOr<std::string>> libraries(sources.size(),
                                               Internal("other kernels had failed to compile"));
  spread(sources.size(), [&](size_t i) {
    try {
      if (failures < kMostFailures) libraries[i] = GetOne(sources[i], target, compiler, stop);
    } catch (const std::exception& error) {
      libraries[i] = Internal("a kernel was abandoned: {}", error.what());
    }
    if (libraries[i].ok() || stop.stop_requested()) return;
    ++failures;
    count_(KernelOutcome::kFailed);
  });
  return libraries;
}

StatusOr<std::string> KernelCache::GetOne(const std::string& source, const kernels::Target& target,
                                          const std::string& compiler, const std::stop_token& stop) {
  const std::string key = Digest(source) + compiler + std::string(target.name);
  std::unique_lock lock(mutex_);
  if (const std::string* library = libraries_.Find(key)) {
    count_(KernelOutcome::kCached);
    return *library;
  }
  lock.unlock();
  GK_ASSIGN_OR_RETURN(std::string library, kernels::CompileSource(toolchain_, source, target, stop));
  count_(KernelOutcome::kCompiled);
  if (!compiler_.IsStill(compiler, stop)) return library;
  lock.lock();
  libraries_.Put(key, library, library.size());
  return library;
}

void KernelCache::Clear() {
  const std::scoped_lock lock(mutex_);
  libraries_.Clear();
}

}  // namespace graphkiln
