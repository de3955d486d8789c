// Plays what each rank has ahead. A meeting is held once all its ranks have issued their collective for it,
// and a rank that waits for one issues nothing until then. It takes time for each move of each player, and
// memory for each seat.
#pragma once

#include <optional>
#include <vector>

#include "core/ranks/folding.h"

namespace graphkiln::ranks {

class Simulation {
 public:
  // Plays as if no rank did anything beyond the end of its reports. Whatever is held even so is held for
  // certain. `first_faulty` has a meeting or kNever for each line, and play ends once one of them is held.
  Simulation(const Lineup& lineup, Folding folding, const std::vector<uint64_t>& first_faulty);

  // Plays on as if each rank then came to every meeting. Unfolded, whoever is stuck even so is stuck for
  // certain.
  void LetAllCome();

  const std::optional<Meeting>& faulty_meeting() const { return faulty_meeting_; }
  std::vector<uint64_t> FirstNotHeld() const;  // By line.

  // These speak of players, which are the members unless the job is folded.
  std::optional<uint32_t> FirstStuck() const;
  // The collective that a stuck one waits for.
  Visit Awaited(uint32_t player) const;
  // Once all have been let come: one without which the line's next meeting cannot be held.
  uint32_t Laggard(uint32_t line) const;

 private:
  // What a move reads lies close together, since cache misses take most of the time.
  struct Seat {
    uint64_t reached = 0;
    uint64_t awaited = kNever;  // Its player sleeps until this meeting is held.
    uint32_t player = 0;
    bool is_current = false;
  };

  struct Line {
    uint64_t first_not_held = 0;
    uint64_t first_faulty = kNever;
    uint32_t absent = 0;  // From that first meeting.
    uint32_t first_seat = 0;
    uint32_t end_seat = 0;
    bool lacks_ranks = false;
  };

  struct Lane {
    uint64_t from = 0;
    uint32_t seat = 0;
    uint32_t line = 0;
  };

  struct Player {
    std::span<const Program::Move> moves;  // That are left.
    size_t first_lane = 0;
  };

  const Lineup::Member& MemberOf(uint32_t player) const {
    return lineup_.members()[folding_.members[player]];
  }
  uint32_t LineOf(uint32_t lineup_seat) const { return folding_.lines[lineup_.seats()[lineup_seat].line]; }
  std::span<Seat> SeatsOf(const Line& line) {
    return {seats_.data() + line.first_seat, seats_.data() + line.end_seat};
  }
  void SeatPlayers();
  void PlayAll();
  void Play(uint32_t player);
  void Reach(uint32_t seat, uint32_t line, uint64_t number);
  void HoldMeetings(uint32_t line);

  const Lineup& lineup_;
  const Folding folding_;
  bool all_come_ = false;
  std::optional<Meeting> faulty_meeting_;
  std::vector<Seat> seats_;        // Line after line.
  std::vector<uint32_t> seat_of_;  // By the lineup's seat.
  std::vector<Line> lines_;
  std::vector<Lane> lanes_;  // Player after player.
  std::vector<Player> players_;
  std::vector<uint32_t> runnable_;
};

}  // namespace graphkiln::ranks
