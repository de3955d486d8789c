// Plays what each rank has ahead. A meeting is held once all its ranks have issued their collective for it,
// and a rank that waits for one issues nothing until then. It takes time for each move of each rank, and
// memory for each seat.
#pragma once

#include <optional>
#include <vector>

#include "core/ranks/lineup.h"

namespace graphkiln::ranks {

class Simulation {
 public:
  // Plays as if no rank did anything beyond the end of its reports. Whatever is held even so is held for
  // certain. `first_faulty` has a meeting or kNever for each line, and play ends once one of them is held.
  Simulation(const Lineup& lineup, std::vector<uint64_t> first_faulty);

  // Plays on as if each rank then came to every meeting. Whoever is stuck even so is stuck for certain.
  void LetAllCome();

  const std::optional<Meeting>& faulty_meeting() const { return faulty_meeting_; }
  uint64_t first_not_held(uint32_t line) const { return lines_[line].first_not_held; }
  // The collective that the member waits for, if it is stuck.
  std::optional<Visit> Awaited(uint32_t member) const;
  // Once all have been let come: a member without which the line's next meeting cannot be held.
  uint32_t Laggard(uint32_t line) const;

 private:
  struct SeatState {
    uint64_t reached = 0;
    uint64_t awaited = 0;  // Its rank sleeps until the meetings before this one are held.
  };

  struct LineState {
    uint64_t first_not_held = 0;
    size_t absent = 0;  // From that meeting.
  };

  void PlayAll();
  void Play(uint32_t member);
  void Reach(uint32_t seat, uint32_t line, uint64_t number);
  void HoldMeetings(uint32_t line);

  const Lineup& lineup_;
  const std::vector<uint64_t> first_faulty_;
  bool all_come_ = false;
  std::optional<Meeting> faulty_meeting_;
  std::vector<SeatState> seats_;
  std::vector<LineState> lines_;
  std::vector<uint32_t> next_move_;  // By member.
  std::vector<uint32_t> runnable_;
};

}  // namespace graphkiln::ranks
