// Lines a job's reports up. The nth collective of each rank on a channel belongs to that channel's nth
// meeting, whichever graph it came from and whatever ran unreported before it.
//
// It takes time and memory for each channel of each report, and none for each collective.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "core/ranks/report.h"

namespace graphkiln::ranks {

// Past every meeting's number.
inline constexpr uint64_t kNever = std::numeric_limits<uint64_t>::max();

struct Meeting {
  uint32_t line = 0;
  uint64_t number = 0;  // On its channel, from 0.

  auto operator<=>(const Meeting&) const = default;
};

// One rank's collective, at its meeting.
struct Visit {
  Meeting meeting;
  const Report* report = nullptr;
  uint32_t position = 0;  // In the report's program.

  Rank rank() const { return report->rank; }
  const Collective& shared() const { return report->program->collectives()[position]; }
  std::optional<Rank> root() const {
    return shared().root ? std::optional(report->roots[*shared().root]) : std::nullopt;
  }
  Collective collective() const { return report->WithOwnRoot(shared()); }
};

class Lineup {
 public:
  // The meetings that one report has collectives for on one channel, as far as they still stand.
  struct Stretch {
    const Report* report = nullptr;
    const Program::Lane* lane = nullptr;
    uint32_t seat = 0;
    uint32_t line = 0;
    uint64_t from = 0;
    uint64_t to = 0;

    bool covers(uint64_t number) const { return from <= number && number < to; }
    Visit VisitAt(uint64_t number) const { return {{line, number}, report, lane->positions[number - from]}; }
  };

  // One rank on one channel.
  struct Seat {
    uint32_t member = 0;
    uint32_t line = 0;
    uint64_t reached = 0;     // The first meeting for which the rank is not known to have issued anything.
    uint64_t planned = 0;     // The same, once it has issued what it has ahead.
    bool is_current = false;  // Its rank's latest word covers it, so nothing was issued unreported since.
  };

  // One channel, as all its ranks see it.
  struct Line {
    const Channel* channel = nullptr;
    size_t size = 0;                        // Its ranks. One that has not spoken of it has no seat.
    std::vector<uint32_t> seats;            // By ascending rank.
    std::vector<const Stretch*> stretches;  // The same, and then oldest first.
    std::vector<std::pair<uint64_t, uint64_t>> reported;  // What they cover, in ascending ranges.

    // The first meeting from that one on that some rank has reported, or kNever.
    uint64_t NextReported(uint64_t number) const;
  };

  struct Member {
    Rank rank = 0;
    bool has_finished = false;
    std::vector<uint32_t> seats;
    std::span<const Stretch> stretches;  // Report after report, oldest first, one for each lane.
    std::span<const Stretch> ahead;      // Those of the program that it is about to run.
  };

  // `reports` are valid, agree on the world's size, and outlive the lineup. Each rank's come oldest first.
  explicit Lineup(std::span<const Report* const> reports);
  Lineup(const Lineup&) = delete;
  Lineup& operator=(const Lineup&) = delete;

  Rank world_size() const { return world_size_; }
  const std::vector<Seat>& seats() const { return seats_; }
  const std::vector<Line>& lines() const { return lines_; }
  // The ranks that have reported, ascending.
  const std::vector<Member>& members() const { return members_; }
  bool is_transfer(Meeting meeting) const { return lines_[meeting.line].channel->point_to_point; }

  // Null if the rank has not reported; has not spoken of that channel.
  const Member* FindMember(Rank rank) const;
  const Seat* FindSeat(const Line& line, Rank rank) const;
  // Of several, the first that names its node.
  std::optional<Visit> FindVisit(Rank rank, Meeting meeting) const;

 private:
  class Builder;

  Rank world_size_ = 0;
  std::vector<Stretch> stretches_;  // Never grows once the lines point into it.
  std::vector<Seat> seats_;
  std::vector<Line> lines_;
  std::vector<Member> members_;
};

}  // namespace graphkiln::ranks
