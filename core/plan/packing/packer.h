// Gives buffers with known lifetimes their offsets in one arena, as low as it can.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

namespace graphkiln::packing {

inline constexpr int64_t kMaxTotalSize = int64_t{1} << 61U;

// It is live from `lower` until just before `upper`.
struct Buffer {
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t size = 0;
};

struct Options {
  // Any height up to this one will do. Without it, the lowest is sought.
  std::optional<int64_t> capacity;
  // In steps of work, and not in time, so that results repeat.
  int64_t effort = 0;
  std::stop_token stop;
};

struct Packing {
  std::vector<int64_t> offsets;  // Each is a sum of sizes, so aligned sizes give aligned offsets.
  int64_t height = 0;
  int64_t load = 0;         // The most that is live at one time.
  int64_t lower_bound = 0;  // No packing is lower. It is above the load only where a search has proved so.
};

// Always a valid packing, though it may be above the capacity. The order of the buffers has no say in its
// height. No size is negative, and their sum is at most kMaxTotalSize.
Packing Pack(std::span<const Buffer> buffers, const Options& options);

}  // namespace graphkiln::packing
