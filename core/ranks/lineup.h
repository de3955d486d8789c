// Lines a job's reports up. The nth collective of each rank on a channel belongs to that channel's nth
// meeting, whichever graph it came from and whatever ran unreported before it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ranks/report.h"

namespace graphkiln::ranks {

// Meetings that at least one rank has reported, channel after channel, in the order of their numbers.
using MeetingIndex = uint32_t;

// One rank's collective, at its meeting.
struct Visit {
  Rank rank = 0;
  MeetingIndex meeting = 0;
  const Collective* collective = nullptr;
};

class Lineup {
 public:
  struct Meeting {
    uint32_t line = 0;
    uint64_t number = 0;  // On its channel, from 0.
  };

  // One rank on one channel.
  struct Seat {
    Rank rank = 0;
    uint32_t line = 0;
    MeetingIndex reached = 0;  // The first meeting for which the rank is not known to have issued anything.
    MeetingIndex planned = 0;  // The same, once it has issued what it has ahead.
    bool is_current = false;   // Its rank's latest word covers it, so nothing was issued unreported since.
  };

  // One channel, as all its ranks see it.
  struct Line {
    const Channel* channel = nullptr;
    size_t size = 0;  // Its ranks. One that has not spoken of it has no seat.
    MeetingIndex first = 0;
    MeetingIndex end = 0;
    std::vector<uint32_t> seats;  // By ascending rank.
  };

  struct Member {
    Rank rank = 0;
    bool has_finished = false;
    std::vector<uint32_t> seats;
    std::vector<Visit> visits;  // In the order of its reports.
    size_t ahead_from = 0;
    size_t ahead_count = 0;
    std::vector<uint32_t> seat_of_channel;  // For the collectives that are ahead.

    std::span<const Visit> ahead() const { return std::span(visits).subspan(ahead_from, ahead_count); }
  };

  // `reports` are valid, agree on the world's size, and outlive the lineup. Each rank's come oldest first.
  explicit Lineup(std::span<const Report* const> reports);

  Rank world_size() const { return world_size_; }
  const std::vector<Meeting>& meetings() const { return meetings_; }
  const std::vector<Seat>& seats() const { return seats_; }
  const std::vector<Line>& lines() const { return lines_; }
  const Line& line_of(MeetingIndex meeting) const { return lines_[meetings_[meeting].line]; }
  // The ranks that have reported, ascending.
  const std::vector<Member>& members() const { return members_; }

  // Null if the rank has not reported; has not spoken of that channel.
  const Member* FindMember(Rank rank) const;
  const Seat* FindSeat(const Line& line, Rank rank) const;

 private:
  class Builder;

  Rank world_size_ = 0;
  std::vector<Meeting> meetings_;
  std::vector<Seat> seats_;
  std::vector<Line> lines_;
  std::vector<Member> members_;
};

}  // namespace graphkiln::ranks
