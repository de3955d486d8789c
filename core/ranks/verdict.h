// Whether a job's collectives can complete. A fault is certain: whatever was not reported is assumed to fit.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/ranks/lineup.h"

namespace graphkiln::ranks {

// Numbered as v1::Finding.
enum class Finding : uint8_t {
  kUndecided,
  kAgreed,
  kDifferentOp,
  kDifferentType,
  kDifferentShape,
  kDifferentReduceOp,
  kDifferentRoot,
  kMissingCollective,
  kUnmatchedTransfer,
  kWaitCycle,
};

inline constexpr size_t kFindingCount = static_cast<size_t>(Finding::kWaitCycle) + 1;

constexpr bool IsFault(Finding finding) { return finding > Finding::kAgreed; }
// "different_op" and so on.
std::string_view NameOf(Finding finding);

// Ranks that do the same thing at the place of a finding.
struct Party {
  std::vector<Rank> ranks;
  std::optional<Collective> collective;  // None if they have reported none for it.
};

struct Verdict {
  Finding finding = Finding::kUndecided;
  std::string message;  // A headline, then a line for each party.
  std::vector<Party> parties;
};

struct Judgement {
  Verdict verdict;
  // By member. How many of the collectives ahead it has no cause to hold back: all their ranks are sure to
  // come, or one is already there.
  std::vector<uint32_t> cleared;
};

// Of several faults, gives the first that the job would meet.
Judgement Judge(const Lineup& lineup);

}  // namespace graphkiln::ranks
