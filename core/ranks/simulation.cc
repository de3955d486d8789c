#include "core/ranks/simulation.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>

namespace graphkiln::ranks {
namespace {

class Simulator {
 public:
  Simulator(const Lineup& lineup, Unreported unreported)
      : lineup_(lineup),
        all_come_(unreported == Unreported::kComes),
        absent_(lineup.meetings().size()),
        players_(lineup.members().size()) {
    state_.stuck_at.resize(players_.size());
    for (const Lineup::Line& line : lineup.lines()) {
      state_.first_not_held.push_back(line.first);
      if (!all_come_ && line.seats.size() < line.size && line.first < line.end) ++absent_[line.first];
    }
    for (const Lineup::Seat& seat : lineup.seats()) {
      const MeetingIndex end = lineup.lines()[seat.line].end;
      const MeetingIndex reached =
          state_.reached.emplace_back(all_come_ && !seat.is_current ? end : seat.reached);
      if (reached < end) ++absent_[reached];
    }
  }

  Simulation Run() && {
    for (uint32_t line = 0; line < lineup_.lines().size(); ++line) HoldMeetings(line);
    for (size_t member = players_.size(); member-- > 0;) runnable_.push_back(member);
    while (!runnable_.empty()) {
      const size_t member = runnable_.back();
      runnable_.pop_back();
      Play(member);
    }
    return std::move(state_);
  }

 private:
  struct Player {
    size_t issued = 0;
    // When it waits for which of the collectives that it has issued: a heap with the earliest on top.
    std::vector<std::pair<size_t, size_t>> waits;
  };

  void Play(size_t index) {
    const Lineup::Member& member = lineup_.members()[index];
    const std::span<const Visit> ahead = member.ahead();
    Player& player = players_[index];
    while (FinishWaits(index)) {
      if (player.issued == ahead.size()) {
        if (!all_come_) return;
        for (const uint32_t seat : member.seats) Reach(seat, lineup_.lines()[lineup_.seats()[seat].line].end);
        return;
      }
      const Visit& visit = ahead[player.issued];
      Reach(member.seat_of_channel[visit.collective->channel], visit.meeting + 1);
      if (const size_t due = player.issued + 1 + visit.collective->overlap; due <= ahead.size()) {
        player.waits.emplace_back(due, player.issued);
        std::ranges::push_heap(player.waits, std::greater());
      }
      ++player.issued;
    }
  }

  // False if the member has to wait.
  bool FinishWaits(size_t member) {
    auto& [issued, waits] = players_[member];
    for (; !waits.empty() && waits.front().first == issued; waits.pop_back()) {
      const MeetingIndex meeting = lineup_.members()[member].ahead()[waits.front().second].meeting;
      if (meeting >= state_.first_not_held[lineup_.meetings()[meeting].line]) {
        state_.stuck_at[member] = waits.front().second;
        waiting_[meeting].push_back(member);
        return false;
      }
      std::ranges::pop_heap(waits, std::greater());
    }
    state_.stuck_at[member].reset();
    return true;
  }

  void Reach(uint32_t seat, MeetingIndex next) {
    MeetingIndex& reached = state_.reached[seat];
    if (next <= reached) return;
    const uint32_t line = lineup_.seats()[seat].line;
    --absent_[std::exchange(reached, next)];
    if (next < lineup_.lines()[line].end) ++absent_[next];
    HoldMeetings(line);
  }

  void HoldMeetings(uint32_t line) {
    for (MeetingIndex& next = state_.first_not_held[line];
         next < lineup_.lines()[line].end && absent_[next] == 0; ++next) {
      state_.held.push_back(next);
      if (const auto woken = waiting_.extract(next))
        runnable_.insert(runnable_.end(), woken.mapped().rbegin(), woken.mapped().rend());
    }
  }

  const Lineup& lineup_;
  const bool all_come_;
  Simulation state_;
  std::vector<uint32_t> absent_;  // By meeting: the seats for which it is the next.
  std::vector<Player> players_;
  std::vector<size_t> runnable_;
  absl::flat_hash_map<MeetingIndex, std::vector<size_t>> waiting_;
};

}  // namespace

Simulation Simulate(const Lineup& lineup, Unreported unreported) {
  return Simulator(lineup, unreported).Run();
}

}  // namespace graphkiln::ranks
