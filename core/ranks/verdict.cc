#include "core/ranks/verdict.h"

#include <algorithm>
#include <tuple>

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

  // The folded job shows most correct jobs to be so. Each rank plays for itself only where that leaves doubt.
  Judgement Run() const {
    const std::vector<uint64_t> first_faulty = FindFirstFaulty();
    bool may_have_fault = std::ranges::any_of(first_faulty, [](uint64_t number) { return number != kNever; });
    if (!may_have_fault) {
      Simulation folded(lineup_, Fold(lineup_), first_faulty);
      if (const std::vector<uint64_t> first_unsure = folded.FirstNotHeld(); HoldsAll(first_unsure))
        return {WithoutFault(first_unsure), Cleared(first_unsure)};
      folded.LetAllCome();
      may_have_fault = folded.FirstStuck().has_value();
    }
    Simulation exact(lineup_, Unfolded(lineup_), first_faulty);
    const std::vector<uint64_t> first_unsure = exact.FirstNotHeld();
    if (may_have_fault) {
      if (!exact.faulty_meeting()) exact.LetAllCome();
      if (exact.faulty_meeting()) return {Fault(*exact.faulty_meeting())};
      if (const std::optional<uint32_t> member = exact.FirstStuck()) return {Cycle(exact, *member)};
    }
    return {WithoutFault(first_unsure), Cleared(first_unsure)};
  }

 private:
  bool HoldsAll(const std::vector<uint64_t>& first_not_held) const {
    return std::ranges::equal(lineup_.lines(), first_not_held, [](const Lineup::Line& line, uint64_t first) {
      return line.NextReported(first) == kNever;
    });
  }

  // By line: the first meeting that has a breach, or that a finished rank never came to.
  std::vector<uint64_t> FindFirstFaulty() const {
    std::vector<uint64_t> first = FindFirstBreaches(lineup_);
    for (const Lineup::Seat& seat : lineup_.seats()) {
      if (seat.is_current && lineup_.members()[seat.member].has_finished)
        first[seat.line] = std::min(first[seat.line], lineup_.lines()[seat.line].NextReported(seat.reached));
    }
    return first;
  }

  Verdict Fault(Meeting meeting) const {
    if (const std::optional<Breach> breach = FindBreach(lineup_, meeting))
      return AtMeeting(Classify(*breach), meeting, {breach->earlier.rank(), breach->later.rank()});
    return AtMeeting(lineup_.is_transfer(meeting) ? Finding::kUnmatchedTransfer : Finding::kMissingCollective,
                     meeting);
  }

  // Two collectives may differ only because one rank has one more before it.
  Finding Classify(const Breach& breach) const {
    const Meeting meeting = breach.later.meeting;
    const auto is_extra = [&](const Visit& visit, const Visit& other) {
      const Lineup::Line& line = lineup_.lines()[meeting.line];
      const std::optional<Visit> next = lineup_.FindVisit(visit.rank(), {meeting.line, meeting.number + 1});
      return next && Agree(*next, other, false) &&
             lineup_.FindSeat(line, visit.rank())->planned > lineup_.FindSeat(line, other.rank())->planned;
    };
    const bool is_shifted = !lineup_.is_transfer(meeting) && (is_extra(breach.earlier, breach.later) ||
                                                              is_extra(breach.later, breach.earlier));
    return is_shifted ? Finding::kMissingCollective : breach.finding;
  }

  // Says what each of the channel's ranks does there. If not all can be listed, the `culprits` and those that
  // have reported nothing for it are.
  Verdict AtMeeting(Finding finding, Meeting meeting, const std::vector<Rank>& culprits = {}) const {
    std::vector<std::pair<Party, std::string>> parties = PartiesAt(meeting);
    if (parties.size() > kMaxPartiesListed) {
      std::ranges::stable_sort(parties, std::greater(), [&](const auto& entry) {
        const Party& party = entry.first;
        const auto is_in_party = [&](Rank rank) { return std::ranges::binary_search(party.ranks, rank); };
        return !party.collective || std::ranges::any_of(culprits, is_in_party);
      });
    }
    VerdictWriter writer(finding, Describe(lineup_, meeting));
    for (auto& [party, deed] : parties) writer.Add(std::move(party), deed);
    return std::move(writer).Finish();
  }

  // Each with its deed in words, which are made once for all ranks that share a program.
  std::vector<std::pair<Party, std::string>> PartiesAt(Meeting meeting) const {
    const Lineup::Line& line = lineup_.lines()[meeting.line];
    std::vector<std::pair<Party, std::string>> parties;
    absl::flat_hash_map<std::string, size_t> by_deed;
    absl::flat_hash_map<std::tuple<const Collective*, std::optional<Rank>, std::string_view>, size_t>
        by_source;
    for (size_t i = 0; i < line.size; ++i) {
      const Rank rank = line.channel->ranks.empty() ? i : line.channel->ranks[i];
      const std::optional<Visit> visit = lineup_.FindVisit(rank, meeting);
      const std::string_view excuse = visit ? "" : WhyAbsent(rank, meeting);
      const auto [known, is_unknown] = by_source.try_emplace(
          {visit ? &visit->shared() : nullptr, visit ? visit->root() : std::nullopt, excuse});
      if (is_unknown) {
        std::string deed = visit ? Describe(visit->collective()) : std::string(excuse);
        const auto [entry, is_new] = by_deed.try_emplace(deed, parties.size());
        if (is_new)
          parties.emplace_back(visit ? Party{.collective = visit->collective()} : Party(), std::move(deed));
        known->second = entry->second;
      }
      parties[known->second].first.ranks.push_back(rank);
    }
    return parties;
  }

  std::string_view WhyAbsent(Rank rank, Meeting meeting) const {
    const Lineup::Member* member = lineup_.FindMember(rank);
    if (member == nullptr) return "no report at all";
    const Lineup::Seat* seat = lineup_.FindSeat(lineup_.lines()[meeting.line], rank);
    if (seat != nullptr && seat->reached > meeting.number) return "issued it without a report";
    if (member->has_finished)
      return seat != nullptr && seat->is_current ? "finished without it"
                                                 : "finished, with no count for this channel";
    return "not in what was reported so far";
  }

  // Each stuck rank waits for another, so following them must come round.
  Verdict Cycle(const Simulation& simulation, uint32_t member) const {
    const auto& members = lineup_.members();
    const auto next = [&](uint32_t waiter) {
      return simulation.Laggard(simulation.Awaited(waiter).meeting.line);
    };
    for (std::vector<bool> seen(members.size()); !seen[member]; member = next(member)) seen[member] = true;
    std::vector<uint32_t> cycle = {member};
    while (next(cycle.back()) != member) cycle.push_back(next(cycle.back()));

    VerdictWriter writer(Finding::kWaitCycle, fmt::format("{} ranks", cycle.size()));
    for (const uint32_t waiter : cycle) {
      const Visit visit = simulation.Awaited(waiter);
      writer.Add({{visit.rank()}, visit.collective()},
                 fmt::format("waits for rank {} in {}: {}", members[next(waiter)].rank,
                             Describe(lineup_, visit.meeting), Describe(visit.collective())));
    }
    return std::move(writer).Finish();
  }

  // If a meeting is not sure to be held, then at some meeting a rank's reports have run out.
  Verdict WithoutFault(const std::vector<uint64_t>& first_unsure) const {
    uint64_t meetings = 0;
    for (uint32_t index = 0; index < lineup_.lines().size(); ++index) {
      const Lineup::Line& line = lineup_.lines()[index];
      const uint64_t number = line.NextReported(first_unsure[index]);
      const auto has_run_out = [&](uint32_t seat) { return lineup_.seats()[seat].planned <= number; };
      if (number != kNever && (line.seats.size() < line.size || std::ranges::any_of(line.seats, has_run_out)))
        return AtMeeting(Finding::kUndecided, {index, number});
      for (const auto& [from, to] : line.reported) meetings += to - from;
    }
    return VerdictWriter(Finding::kAgreed,
                         fmt::format("all that was reported can complete (collectives: {}, ranks: {} of {})",
                                     meetings, lineup_.members().size(), lineup_.world_size()))
        .Finish();
  }

  // All up to the last whose meeting has begun, and from there all before the first that is unsure.
  std::vector<uint32_t> Cleared(const std::vector<uint64_t>& first_unsure) const {
    std::vector<uint64_t> first_not_begun(lineup_.lines().size());
    for (const Lineup::Seat& seat : lineup_.seats())
      first_not_begun[seat.line] = std::max(first_not_begun[seat.line], seat.reached);
    const auto count_before = [](const Lineup::Stretch& stretch, const std::vector<uint64_t>& numbers) {
      return std::clamp(numbers[stretch.line], stretch.from, stretch.to) - stretch.from;
    };
    std::vector<uint32_t> cleared;
    for (const Lineup::Member& member : lineup_.members()) {
      uint32_t begun = 0;
      uint32_t count = 0;
      for (const Lineup::Stretch& stretch : member.ahead) {
        count += stretch.lane->positions.size();
        if (const size_t own = count_before(stretch, first_not_begun); own > 0)
          begun = std::max(begun, stretch.lane->positions[own - 1] + 1);
      }
      for (const Lineup::Stretch& stretch : member.ahead) {
        const auto unsure = std::span(stretch.lane->positions).subspan(count_before(stretch, first_unsure));
        if (const auto first = std::ranges::lower_bound(unsure, begun); first != unsure.end())
          count = std::min(count, *first);
      }
      cleared.push_back(count);
    }
    return cleared;
  }

  const Lineup& lineup_;
};

}  // namespace

std::string_view NameOf(Finding finding) { return kWordings[static_cast<size_t>(finding)].name; }

Judgement Judge(const Lineup& lineup) { return Judger(lineup).Run(); }

}  // namespace graphkiln::ranks
