#include "core/ranks/difference.h"

#include <algorithm>
#include <set>

#include "core/ranks/agreement.h"
#include "core/ranks/wording.h"

namespace graphkiln::ranks {
namespace {

// In the order of the member's reports, and of their programs.
std::vector<Visit> VisitsOf(const Lineup::Member& member) {
  std::vector<Visit> visits;
  for (auto next = member.stretches.begin(); next != member.stretches.end();) {
    const size_t first = visits.size();
    for (const Report* report = next->report; next != member.stretches.end() && next->report == report;
         ++next) {
      for (uint64_t number = next->from; number < next->to; ++number) visits.push_back(next->VisitAt(number));
    }
    std::ranges::sort(std::span(visits).subspan(first), {}, &Visit::position);
  }
  return visits;
}

std::vector<Visit> Comparable(const Lineup& lineup, const Lineup::Member& member, Rank other) {
  std::set<Meeting> taken;
  std::vector<Visit> visits;
  for (const Visit& visit : VisitsOf(member)) {
    const Lineup::Line& line = lineup.lines()[visit.meeting.line];
    const Lineup::Seat* seat = lineup.FindSeat(line, other);
    const bool is_shared =
        line.channel->ranks.empty() || std::ranges::binary_search(line.channel->ranks, other);
    const bool passed_unseen =
        seat != nullptr && seat->reached > visit.meeting.number && !lineup.FindVisit(other, visit.meeting);
    if (taken.insert(visit.meeting).second && is_shared && !passed_unseen) visits.push_back(visit);
  }
  return visits;
}

}  // namespace

Difference FindFirstDifference(const Lineup& lineup, const Lineup::Member& a, const Lineup::Member& b) {
  const std::vector<Visit> left = Comparable(lineup, a, b.rank);
  const std::vector<Visit> right = Comparable(lineup, b, a.rank);
  const auto [x, y] = std::ranges::mismatch(left, right, [&](const Visit& one, const Visit& other) {
    return one.meeting == other.meeting && Agree(one, other, lineup.is_transfer(one.meeting));
  });
  return {static_cast<size_t>(x - left.begin()),
          {x == left.end() ? std::nullopt : std::optional(*x),
           y == right.end() ? std::nullopt : std::optional(*y)}};
}

std::string Describe(const Lineup& lineup, const Difference& difference, std::array<Rank, 2> ranks) {
  const std::string both = fmt::format("ranks {} and {}", ranks[0], ranks[1]);
  if (!difference.next[0] && !difference.next[1])
    return fmt::format("{} agree on all {} collectives that they share", both, difference.agreed);
  std::string text = fmt::format("{} first differ after {} shared collectives:", both, difference.agreed);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const std::optional<Visit>& visit = difference.next[i];
    text += fmt::format(
        "\n  rank {}: {}", ranks[i],
        !visit ? "no more" : Describe(lineup, visit->meeting) + ": " + Describe(visit->collective()));
  }
  return text;
}

}  // namespace graphkiln::ranks
