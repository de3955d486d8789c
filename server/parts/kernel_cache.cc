#include "server/parts/kernel_cache.h"

#include "core/base/digest.h"

namespace graphkiln {

std::vector<StatusOr<std::string>> KernelCache::Get(std::span<const std::string> sources,
                                                    const kernels::Target& target,
                                                    const std::string& compiler, const std::string& caller,
                                                    const std::stop_token& stop, const Spread& spread) {
  const size_t clearings = clearings_;
  SharedStore::Visit visit(store_);
  std::vector<std::string> keys;
  keys.reserve(sources.size());
  for (const std::string& source : sources)
    keys.push_back(fmt::format("kernel {} {} {}", Digest(source), compiler, target.name()));
  std::vector<StatusOr<std::string>> binaries(sources.size(),
                                              Internal("other kernels had failed to compile"));
  FindAll(keys, visit, caller, clearings, binaries);

  std::vector<SharedStore::Visit::Entry> compiled(sources.size());
  const auto get = [&](size_t i) -> StatusOr<std::string> {
    // Another request may have compiled it by now.
    if (std::optional<std::string> binary = Find(keys[i])) return *std::move(binary);
    GK_ASSIGN_OR_RETURN(std::string binary,
                        target.compiler().Compile(toolchain_, sources[i], target.name(), stop));
    count_(KernelOutcome::kCompiled);
    if (!compilers_.IsStill(target.compiler(), compiler, stop)) return binary;
    Keep(keys[i], binary, caller, clearings);
    if (visit.is_current()) compiled[i] = {keys[i], binary};
    return binary;
  };
  // A compiler that hangs would otherwise hold the request for its time limit again and again.
  constexpr size_t kMostFailures = 4;
  std::atomic<size_t> failures = 0;
  spread(sources.size(), [&](size_t i) {
    try {
      if (!binaries[i].ok() && failures < kMostFailures) binaries[i] = get(i);
    } catch (const std::exception& error) {
      binaries[i] = Internal("a kernel was abandoned: {}", error.what());
    }
    if (binaries[i].ok() || stop.stop_requested()) return;
    ++failures;
    count_(KernelOutcome::kFailed);
  });
  std::erase(compiled, SharedStore::Visit::Entry());
  visit.Save(std::move(compiled), caller);
  return binaries;
}

void KernelCache::FindAll(std::span<const std::string> keys, SharedStore::Visit& visit,
                          const std::string& caller, size_t clearings,
                          std::span<StatusOr<std::string>> binaries) {
  std::vector<size_t> places;
  std::vector<std::string> missing;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (std::optional<std::string> binary = Find(keys[i])) {
      binaries[i] = *std::move(binary);
    } else {
      places.push_back(i);
      missing.push_back(keys[i]);
    }
  }
  std::vector<std::optional<std::string>> loaded = visit.Load(missing);
  for (size_t i = 0; i < missing.size(); ++i) {
    if (!loaded[i]) continue;
    count_(KernelOutcome::kCached);
    Keep(missing[i], *loaded[i], caller, clearings);
    binaries[places[i]] = *std::move(loaded[i]);
  }
}

std::optional<std::string> KernelCache::Find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const std::string* binary = binaries_.Find(key);
  if (binary == nullptr) return std::nullopt;
  count_(KernelOutcome::kCached);
  return *binary;
}

void KernelCache::Keep(const std::string& key, const std::string& binary, const std::string& caller,
                       size_t clearings) {
  const std::scoped_lock lock(mutex_);
  if (clearings == clearings_) binaries_.Put(key, binary, binary.size(), caller);
}

void KernelCache::Clear() {
  const std::scoped_lock lock(mutex_);
  binaries_.Clear();
  ++clearings_;
}

}  // namespace graphkiln
