// What one rank says about its collectives. proto/graphkiln/v1/ranks.proto explains each field.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include <absl/types/span.h>

#include "core/base/status.h"
#include "core/ranks/program.h"

namespace graphkiln::ranks {

inline constexpr Rank kMaxWorldSize = 1U << 20U;
inline constexpr size_t kMaxTextBytes = 1024;

// Ranks whose nth collectives must meet: a process group, or one direction between two ranks.
struct Channel {
  std::string name;
  std::vector<Rank> ranks;  // Ascending. Empty for all of the job's.
  bool point_to_point = false;
};

struct ChannelCount {
  std::shared_ptr<const Channel> channel;  // Never null. Its ranks can share it.
  uint64_t issued = 0;                     // By the reporting rank, before those in the report.

  friend bool operator==(const ChannelCount&, const ChannelCount&) = default;
};

enum class Moment : uint8_t {
  kAhead,     // The rank is about to issue these, in this order, with no other in between.
  kUnderWay,  // It has issued them.
  kFinished,  // It will issue no more.
};

struct Report {
  Rank rank = 0;
  Rank world_size = 1;
  Moment moment = Moment::kAhead;
  bool lists_every_transfer = false;  // Nothing was issued on a point-to-point channel that is not listed.
  std::vector<ChannelCount> channels;
  std::shared_ptr<const Program> program;  // Never null. Ranks that run one graph can share it.
  std::vector<Rank> roots;                 // What the program's roots stand for on this rank.

  // One of its program's, as the rank gave it.
  Collective WithOwnRoot(Collective collective) const {
    if (collective.root) collective.root = roots[*collective.root];
    return collective;
  }

  // Shared parts are equal only if they are the same.
  friend bool operator==(const Report&, const Report&) = default;
};

// What tells one channel from another. It refers to `channel`.
using ChannelKey = std::tuple<std::string_view, bool, absl::Span<const Rank>>;
ChannelKey KeyOf(const Channel& channel, Rank world_size);

// What the rest of this folder takes for granted. Its cost does not grow with the program.
Status Validate(const Report& report);

}  // namespace graphkiln::ranks
