// What the cache's layers, and those who report on them, have in common.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace graphkiln {

// Digests that the server has computed. No caller chooses one.
struct CacheKey {
  std::string graph;
  std::string options;
  std::string compiler;  // Empty if no kernels are asked for.
  std::string caller;    // In whose share of memory and disk a new entry is kept. Any caller finds it there.

  // Of the request alone. The caches add what would answer it: the kernels' compiler, and on disk our build.
  std::string text() const { return graph + "-" + options; }
};

// All that an answer and its flight record need of a compile.
struct CachedResult {
  std::string result;  // A serialised CompileResult.
  std::vector<std::string> warnings;
  std::shared_ptr<const std::string> order;  // Null if nothing could ever record it.
  size_t steps = 0;
  bool is_uncacheable = false;  // A fault or a change of compiler shaped it, so it is not kept.
};

// These three are numbered as v1::CacheMode, v1::CacheResult and v1::MissReason.
enum class CacheMode : uint8_t { kUse, kBypass, kRefresh };
enum class CacheSource : uint8_t { kMiss, kHit, kMerged };
enum class MissReason : uint8_t {
  kNone,
  kNewGraph,
  kOtherOptions,
  kOtherVersion,
  kDamaged,
  kBypassed,
  kRefreshed
};

inline constexpr auto kCacheSourceNames = std::to_array<std::string_view>({"miss", "hit", "merged"});
inline constexpr auto kMissReasonNames = std::to_array<std::string_view>(
    {"", "new_graph", "other_options", "other_version", "damaged", "bypassed", "refreshed"});

inline std::string_view NameOf(CacheSource source) {
  return kCacheSourceNames.at(static_cast<size_t>(source));
}
inline std::string_view NameOf(MissReason reason) { return kMissReasonNames.at(static_cast<size_t>(reason)); }

struct Purged {
  size_t memory_entries = 0;
  size_t disk_entries = 0;
  size_t disk_bytes = 0;
  size_t store_entries = 0;
};

}  // namespace graphkiln
