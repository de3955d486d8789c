#include "core/ranks/agreement.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/container/flat_hash_map.h>

namespace graphkiln::ranks {
namespace {

bool IsKnown(const std::string& text) { return !text.empty(); }
template <typename T>
bool IsKnown(const std::optional<T>& number) {
  return number.has_value();
}

// Collects what is known of a meeting, since no one rank need know all of it.
class Agreement {
 public:
  explicit Agreement(bool point_to_point) : point_to_point_(point_to_point) {}

  std::optional<Breach> Add(const Visit& visit) {
    std::optional<Breach> breach;
    size_t index = 0;
    const auto compare = [&](const auto& part, Finding finding, bool must_be_equal = true) {
      std::optional<Visit>& witness = witnesses_[index++];
      if (breach || !IsKnown(part(visit))) return;
      if (!witness) {
        witness = visit;
      } else if ((part(*witness) == part(visit)) != (must_be_equal || witness->rank() == visit.rank())) {
        breach = {finding, *witness, visit};
      }
    };
    const auto field = [](auto member) {
      return [member](const Visit& each) -> const auto& { return each.shared().*member; };
    };
    compare(field(&Collective::op), point_to_point_ ? Finding::kUnmatchedTransfer : Finding::kDifferentOp,
            !point_to_point_);
    compare(field(&Collective::dtype), Finding::kDifferentType);
    compare(field(&Collective::shape), Finding::kDifferentShape);
    compare(field(&Collective::bytes), Finding::kDifferentShape);
    compare(field(&Collective::reduce_op), Finding::kDifferentReduceOp);
    compare([](const Visit& each) { return each.root(); }, Finding::kDifferentRoot);
    return breach;
  }

 private:
  bool point_to_point_;
  std::array<std::optional<Visit>, 6> witnesses_;  // For each part of a collective, the first that knew it.
};

using Stretches = std::vector<const Lineup::Stretch*>;

std::optional<Breach> BreachAmong(const Stretches& stretches, uint64_t number, bool point_to_point) {
  Agreement agreement(point_to_point);
  for (const Lineup::Stretch* stretch : stretches) {
    if (!stretch->covers(number)) continue;
    if (const std::optional<Breach> breach = agreement.Add(stretch->VisitAt(number))) return breach;
  }
  return std::nullopt;
}

// Looks only at the meetings that two of them cover.
uint64_t FirstBreachAmong(Stretches stretches, bool point_to_point) {
  std::ranges::sort(stretches, std::greater(), &Lineup::Stretch::from);
  Stretches open;
  for (uint64_t number = 0; !stretches.empty() || open.size() > 1; ++number) {
    if (open.size() < 2) number = stretches.back()->from;
    for (; !stretches.empty() && stretches.back()->from == number; stretches.pop_back())
      open.push_back(stretches.back());
    std::erase_if(open, [&](const Lineup::Stretch* stretch) { return stretch->to <= number; });
    if (BreachAmong(open, number, point_to_point)) return number;
  }
  return kNever;
}

// All of a stretch that a comparison reads. Its lane tells how long that is.
using Fingerprint = std::vector<uint64_t>;

void TakeFingerprint(const Lineup::Stretch& stretch, const Channel& channel, Fingerprint& print) {
  const bool is_lower_end = channel.point_to_point && stretch.report->rank == channel.ranks[0];
  const int end = channel.point_to_point ? 1 + static_cast<int>(is_lower_end) : 0;
  print = {reinterpret_cast<uintptr_t>(stretch.lane), stretch.from, stretch.to, static_cast<uint64_t>(end)};
  for (const uint32_t root : stretch.lane->roots) print.push_back(stretch.report->roots[root]);
}

}  // namespace

bool Agree(const Visit& a, const Visit& b, bool point_to_point) {
  Agreement agreement(point_to_point);
  agreement.Add(a);
  return !agreement.Add(b);
}

std::optional<Breach> FindBreach(const Lineup& lineup, Meeting meeting) {
  return BreachAmong(lineup.lines()[meeting.line].stretches, meeting.number, lineup.is_transfer(meeting));
}

std::vector<uint64_t> FindFirstBreaches(const Lineup& lineup) {
  std::vector<uint64_t> first;
  absl::flat_hash_map<Fingerprint, uint64_t> compared;  // By those of a line's distinct stretches.
  absl::flat_hash_map<Fingerprint, const Lineup::Line*> last_seen_on;
  Fingerprint print;
  Fingerprint all;
  Stretches distinct;
  for (const Lineup::Line& line : lineup.lines()) {
    distinct.clear();
    all.clear();
    for (const Lineup::Stretch* stretch : line.stretches) {
      TakeFingerprint(*stretch, *line.channel, print);
      if (std::exchange(last_seen_on[print], &line) == &line) continue;
      distinct.push_back(stretch);
      all.insert(all.end(), print.begin(), print.end());
    }
    const auto [entry, is_new] = compared.try_emplace(all);
    if (is_new) entry->second = FirstBreachAmong(distinct, line.channel->point_to_point);
    first.push_back(entry->second);
  }
  return first;
}

}  // namespace graphkiln::ranks
