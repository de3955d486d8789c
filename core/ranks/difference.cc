#include "core/ranks/difference.h"

#include <algorithm>

#include "core/ranks/agreement.h"
#include "core/ranks/wording.h"

namespace graphkiln::ranks {
namespace {

std::vector<const Visit*> Comparable(const Lineup& lineup, const Lineup::Member& member,
                                     const Lineup::Member& other) {
  std::vector<bool> other_reported(lineup.meetings().size());
  for (const Visit& visit : other.visits) other_reported[visit.meeting] = true;
  std::vector<bool> taken(lineup.meetings().size());
  std::vector<const Visit*> visits;
  for (const Visit& visit : member.visits) {
    const Lineup::Line& line = lineup.line_of(visit.meeting);
    const Lineup::Seat* seat = lineup.FindSeat(line, other.rank);
    const bool is_shared =
        line.channel->ranks.empty() || std::ranges::binary_search(line.channel->ranks, other.rank);
    const bool passed_unseen =
        seat != nullptr && seat->reached > visit.meeting && !other_reported[visit.meeting];
    if (is_shared && !passed_unseen && !taken[visit.meeting]) visits.push_back(&visit);
    taken[visit.meeting] = true;
  }
  return visits;
}

}  // namespace

Difference FindFirstDifference(const Lineup& lineup, const Lineup::Member& a, const Lineup::Member& b) {
  const std::vector<const Visit*> left = Comparable(lineup, a, b);
  const std::vector<const Visit*> right = Comparable(lineup, b, a);
  const auto [x, y] = std::ranges::mismatch(left, right, [&](const Visit* one, const Visit* other) {
    return one->meeting == other->meeting &&
           Agree(*one, *other, lineup.line_of(one->meeting).channel->point_to_point);
  });
  return {static_cast<size_t>(x - left.begin()),
          {x == left.end() ? nullptr : *x, y == right.end() ? nullptr : *y}};
}

std::string Describe(const Lineup& lineup, const Difference& difference, std::array<Rank, 2> ranks) {
  const std::string both = fmt::format("ranks {} and {}", ranks[0], ranks[1]);
  if (difference.next == std::array<const Visit*, 2>{})
    return fmt::format("{} agree on all {} collectives that they share", both, difference.agreed);
  std::string text = fmt::format("{} first differ after {} shared collectives:", both, difference.agreed);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Visit* visit = difference.next[i];
    text += fmt::format("\n  rank {}: {}", ranks[i],
                        visit == nullptr
                            ? "no more"
                            : Describe(lineup, visit->meeting) + ": " + Describe(*visit->collective));
  }
  return text;
}

}  // namespace graphkiln::ranks
