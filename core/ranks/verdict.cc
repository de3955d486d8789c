#include "core/ranks/verdict.h"

#include <algorithm>
#include <map>

#include <absl/container/flat_hash_map.h>

#include "core/ranks/agreement.h"
#include "core/ranks/simulation.h"
#include "core/ranks/wording.h"

namespace graphkiln::ranks {
namespace {

constexpr size_t kMaxPartiesListed = 16;

struct Wording {
  std::string_view name;
  std::string_view headline;
};

// By Finding.
constexpr std::array<Wording, kFindingCount> kWordings = {{
    {"undecided", "cannot be judged yet"},
    {"agreed", "no fault"},
    {"different_op", "ranks call different ops"},
    {"different_type", "ranks pass different element types"},
    {"different_shape", "ranks pass different shapes"},
    {"different_reduce_op", "ranks use different reduce ops"},
    {"different_root", "ranks name different roots"},
    {"missing_collective", "a collective is missing on one rank, or extra on another"},
    {"unmatched_transfer", "a send or recv has no match"},
    {"wait_cycle", "ranks wait for each other in a cycle"},
}};

class VerdictWriter {
 public:
  VerdictWriter(Finding finding, std::string_view detail)
      : verdict_{finding, fmt::format("{}: {}", kWordings[static_cast<size_t>(finding)].headline, detail)} {}

  void Add(Party party, std::string_view deed) {
    if (++parties_ > kMaxPartiesListed) return;
    verdict_.message += fmt::format("\n  {}: {}", Describe(party.ranks), deed);
    verdict_.parties.push_back(std::move(party));
  }

  Verdict Finish() && {
    if (parties_ > kMaxPartiesListed)
      verdict_.message += fmt::format("\n  and {} more", parties_ - kMaxPartiesListed);
    return std::move(verdict_);
  }

 private:
  Verdict verdict_;
  size_t parties_ = 0;
};

class Judger {
 public:
  explicit Judger(const Lineup& lineup) : lineup_(lineup) {}

  Judgement Run() {
    FindBreaches();
    const Simulation hopeful = Simulate(lineup_, Unreported::kComes);
    const std::vector<MeetingIndex> deserted_from = FindDesertions();
    for (const MeetingIndex meeting : hopeful.held) {
      if (const auto breach = breaches_.find(meeting); breach != breaches_.end())
        return {AtMeeting(Classify(breach->second), meeting)};
      if (meeting >= deserted_from[lineup_.meetings()[meeting].line])
        return {AtMeeting(IsTransfer(meeting) ? Finding::kUnmatchedTransfer : Finding::kMissingCollective,
                          meeting)};
    }
    if (hopeful.held.size() < lineup_.meetings().size()) return {Cycle(hopeful)};
    const Simulation sure = Simulate(lineup_, Unreported::kStaysAway);
    return {WithoutFault(sure), Cleared(sure)};
  }

 private:
  bool IsTransfer(MeetingIndex meeting) const { return lineup_.line_of(meeting).channel->point_to_point; }

  void FindBreaches() {
    std::vector<Agreement> agreements(lineup_.meetings().size());
    for (const Lineup::Member& member : lineup_.members()) {
      for (const Visit& visit : member.visits) {
        if (const auto breach = agreements[visit.meeting].Add(visit, IsTransfer(visit.meeting)))
          breaches_.try_emplace(visit.meeting, *breach);
      }
    }
  }

  // By line: the first meeting that a finished rank never came to.
  std::vector<MeetingIndex> FindDesertions() const {
    std::vector<MeetingIndex> first(lineup_.lines().size(), lineup_.meetings().size());
    for (const Lineup::Member& member : lineup_.members()) {
      for (const uint32_t index : member.seats) {
        const Lineup::Seat& seat = lineup_.seats()[index];
        if (member.has_finished && seat.is_current)
          first[seat.line] = std::min(first[seat.line], seat.reached);
      }
    }
    return first;
  }

  // Two collectives may differ only because one rank has one more before it.
  Finding Classify(const Agreement::Breach& breach) const {
    const auto is_extra = [&](const Visit& visit, const Visit& other) {
      const Lineup::Line& line = lineup_.line_of(visit.meeting);
      const Visit* next = visit.meeting + 1 < line.end ? FindVisit(visit.rank, visit.meeting + 1) : nullptr;
      return next != nullptr && Agree(*next, other, false) &&
             lineup_.FindSeat(line, visit.rank)->planned > lineup_.FindSeat(line, other.rank)->planned;
    };
    const bool is_shifted = !IsTransfer(breach.later->meeting) && (is_extra(*breach.earlier, *breach.later) ||
                                                                   is_extra(*breach.later, *breach.earlier));
    return is_shifted ? Finding::kMissingCollective : breach.finding;
  }

  const Visit* FindVisit(Rank rank, MeetingIndex meeting) const {
    const Lineup::Member* member = lineup_.FindMember(rank);
    if (member == nullptr) return nullptr;
    const Visit* found = nullptr;
    for (const Visit& visit : member->visits) {
      if (visit.meeting == meeting && (found == nullptr || found->collective->node.empty())) found = &visit;
    }
    return found;
  }

  // Says what each of the channel's ranks does there.
  Verdict AtMeeting(Finding finding, MeetingIndex meeting) const {
    const Lineup::Line& line = lineup_.line_of(meeting);
    std::vector<std::pair<Party, std::string>> parties;
    std::map<std::string, size_t> by_deed;
    for (size_t i = 0; i < line.size; ++i) {
      const Rank rank = line.channel->ranks.empty() ? i : line.channel->ranks[i];
      const Visit* visit = FindVisit(rank, meeting);
      std::string deed =
          visit != nullptr ? Describe(*visit->collective) : std::string(WhyAbsent(rank, meeting));
      const auto [entry, is_new] = by_deed.try_emplace(deed, parties.size());
      if (is_new)
        parties.emplace_back(visit != nullptr ? Party{.collective = *visit->collective} : Party(),
                             std::move(deed));
      parties[entry->second].first.ranks.push_back(rank);
    }
    VerdictWriter writer(finding, Describe(lineup_, meeting));
    for (auto& [party, deed] : parties) writer.Add(std::move(party), deed);
    return std::move(writer).Finish();
  }

  std::string_view WhyAbsent(Rank rank, MeetingIndex meeting) const {
    const Lineup::Member* member = lineup_.FindMember(rank);
    if (member == nullptr) return "no report at all";
    const Lineup::Seat* seat = lineup_.FindSeat(lineup_.line_of(meeting), rank);
    if (seat != nullptr && seat->reached > meeting) return "issued it without a report";
    if (member->has_finished)
      return seat != nullptr && seat->is_current ? "finished without it"
                                                 : "finished, with no count for this channel";
    return "not in what was reported so far";
  }

  // Each stuck rank waits for another, so following them must come round.
  Verdict Cycle(const Simulation& simulation) const {
    const auto& members = lineup_.members();
    const auto awaited = [&](size_t member) -> const Visit& {
      return members[member].ahead()[*simulation.stuck_at[member]];
    };
    std::vector<size_t> laggards(lineup_.lines().size());  // By line: a member that holds it up.
    for (size_t member = members.size(); member-- > 0;) {
      for (const uint32_t seat : members[member].seats) {
        const uint32_t line = lineup_.seats()[seat].line;
        if (simulation.reached[seat] == simulation.first_not_held[line]) laggards[line] = member;
      }
    }
    const auto next = [&](size_t member) {
      return laggards[lineup_.meetings()[awaited(member).meeting].line];
    };
    size_t member = std::ranges::find_if(simulation.stuck_at, IsSet) - simulation.stuck_at.begin();
    for (std::vector<bool> seen(members.size()); !seen[member]; member = next(member)) seen[member] = true;
    std::vector<size_t> cycle = {member};
    while (next(cycle.back()) != member) cycle.push_back(next(cycle.back()));

    VerdictWriter writer(Finding::kWaitCycle, fmt::format("{} ranks", cycle.size()));
    for (const size_t waiter : cycle) {
      const Visit& visit = awaited(waiter);
      writer.Add({{visit.rank}, *visit.collective},
                 fmt::format("waits for rank {} in {}: {}", members[next(waiter)].rank,
                             Describe(lineup_, visit.meeting), Describe(*visit.collective)));
    }
    return std::move(writer).Finish();
  }

  static bool IsSet(const std::optional<size_t>& position) { return position.has_value(); }

  // If a meeting is not sure to be held, then at some meeting a rank's reports have run out.
  Verdict WithoutFault(const Simulation& sure) const {
    for (size_t index = 0; index < lineup_.lines().size(); ++index) {
      const Lineup::Line& line = lineup_.lines()[index];
      const MeetingIndex meeting = sure.first_not_held[index];
      const auto has_run_out = [&](uint32_t seat) { return lineup_.seats()[seat].planned <= meeting; };
      if (meeting < line.end &&
          (line.seats.size() < line.size || std::ranges::any_of(line.seats, has_run_out)))
        return AtMeeting(Finding::kUndecided, meeting);
    }
    return VerdictWriter(
               Finding::kAgreed,
               fmt::format("all that was reported can complete (collectives: {}, ranks: {} of {})",
                           lineup_.meetings().size(), lineup_.members().size(), lineup_.world_size()))
        .Finish();
  }

  std::vector<uint32_t> Cleared(const Simulation& sure) const {
    std::vector<MeetingIndex> first_not_begun(lineup_.lines().size());
    for (const Lineup::Seat& seat : lineup_.seats())
      first_not_begun[seat.line] = std::max(first_not_begun[seat.line], seat.reached);
    std::vector<uint32_t> cleared;
    for (const Lineup::Member& member : lineup_.members()) {
      uint32_t& count = cleared.emplace_back();
      for (uint32_t i = 0; i < member.ahead_count; ++i) {
        const MeetingIndex meeting = member.ahead()[i].meeting;
        const uint32_t line = lineup_.meetings()[meeting].line;
        if (meeting < first_not_begun[line] || (count == i && meeting < sure.first_not_held[line]))
          count = i + 1;
      }
    }
    return cleared;
  }

  const Lineup& lineup_;
  absl::flat_hash_map<MeetingIndex, Agreement::Breach> breaches_;
};

}  // namespace

std::string_view NameOf(Finding finding) { return kWordings[static_cast<size_t>(finding)].name; }

Judgement Judge(const Lineup& lineup) { return Judger(lineup).Run(); }

}  // namespace graphkiln::ranks
