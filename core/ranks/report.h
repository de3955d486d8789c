// What one rank says about its collectives. proto/graphkiln/v1/ranks.proto explains each field.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace graphkiln::ranks {

using Rank = uint32_t;

inline constexpr Rank kMaxWorldSize = 1U << 20U;
inline constexpr size_t kMaxTextBytes = 1024;

// Ranks whose nth collectives must meet: a process group, or one direction between two ranks.
struct Channel {
  std::string name;
  std::vector<Rank> ranks;  // Ascending. Empty for all of the job's.
  bool point_to_point = false;
  uint64_t issued = 0;  // By the reporting rank, before those in the report.
};

// A part that is empty is unknown, or free to differ.
struct Collective {
  uint32_t channel = 0;  // Among its report's.
  std::string op;
  std::string dtype;
  std::string shape;
  std::optional<uint64_t> bytes;
  std::string reduce_op;
  std::optional<Rank> root;
  uint32_t overlap = 0;  // How many of the report's later ones are issued before this one is waited for.
  std::string node;
  std::string source;

  friend bool operator==(const Collective&, const Collective&) = default;
};

using Collectives = std::vector<Collective>;

enum class Moment : uint8_t {
  kAhead,     // The rank is about to issue these, in this order, with no other in between.
  kUnderWay,  // It has issued them.
  kFinished,  // It will issue no more.
};

struct Report {
  Rank rank = 0;
  Rank world_size = 1;
  Moment moment = Moment::kAhead;
  std::vector<Channel> channels;
  bool lists_every_transfer = false;  // Nothing was issued on a point-to-point channel that is not listed.
  // Never null. Ranks that run one graph can share it.
  std::shared_ptr<const Collectives> collectives = std::make_shared<const Collectives>();
};

// What the rest of this folder takes for granted.
Status Validate(const Report& report);

}  // namespace graphkiln::ranks
