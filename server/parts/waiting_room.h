// The ranks that wait for a verdict: those that ask again and again, and those whose calls are held open.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "server/parts/job_board.h"

namespace graphkiln {

// What a held call waits for.
struct Awaited {
  std::optional<ranks::Rank> rank;  // With none, any verdict but "undecided".
  uint64_t serial = 0;              // A ruling must cover the reports up to here.
  uint32_t cleared = 0;             // 0 for all that the rank has ahead.

  bool IsMetBy(const Ruling* ruling) const;
};

// A held call takes no thread. Not thread-safe.
class WaitingRoom {
 public:
  using Clock = std::chrono::steady_clock;
  using Ticket = uint64_t;

  struct Call {
    JobId job;
    Awaited awaited;
    Clock::time_point until;
    std::function<void()> answer;
  };

  // A job whose ranks have stopped waiting, and got no verdict.
  struct Undecided {
    JobId job;
    std::shared_ptr<const Ruling> ruling;  // The last, or null.
    Clock::duration waited;
  };

  explicit WaitingRoom(size_t max_calls) : max_calls_(max_calls) {}

  // A caller may hold twice the room that is still free, so a newcomer always finds some.
  bool HasRoomFor(const std::string& caller) const;
  void Hold(Ticket ticket, Call call);

  // The calls that these give are no longer held.
  std::vector<Call> Take(Ticket ticket);
  std::vector<Call> TakeMet(const JobId& job, const std::shared_ptr<const Ruling>& ruling,
                            Clock::time_point now);
  std::vector<Call> TakeDue(Clock::time_point now);

  // Whenever a rank begins to wait, or gets an answer. `ruling` may be null.
  void NoteWait(const JobId& job, const Awaited& awaited, const std::shared_ptr<const Ruling>& ruling,
                Clock::time_point now);
  bool HasWaitingRank(const JobId& job, Clock::time_point now) const;
  // Forgets the jobs in which no rank waits any more, and gives those that had waited in vain.
  std::vector<Undecided> TakeUndecided(Clock::time_point now);

  size_t calls() const { return calls_.size(); }
  size_t jobs() const { return jobs_.size(); }

 private:
  struct Job {
    std::set<Ticket> tickets;
    size_t held_ranks = 0;
    std::shared_ptr<const Ruling> ruling;
    std::optional<Clock::time_point> first_vain_wait;  // Under that ruling.
    Clock::duration waited_in_vain{};
    Clock::time_point last_wait;

    void Follow(const std::shared_ptr<const Ruling>& latest);
  };

  std::vector<Call> TakeAll(const std::vector<Ticket>& tickets);

  const size_t max_calls_;
  std::map<Ticket, Call> calls_;
  std::set<std::pair<Clock::time_point, Ticket>> by_end_;
  std::map<std::string, size_t> by_caller_;
  std::map<JobId, Job> jobs_;
};

}  // namespace graphkiln
