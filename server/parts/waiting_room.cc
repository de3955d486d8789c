#include "server/parts/waiting_room.h"

namespace graphkiln {
namespace {

// Longer than the pause between two calls of a waiting rank.
constexpr std::chrono::seconds kWaitingLasts(2);
// A rank that stops waiting sooner after a ruling may have been cleared by it.
constexpr std::chrono::seconds kShortestVainWait(1);

}  // namespace

bool Awaited::IsMetBy(const Ruling* ruling) const {
  if (ruling == nullptr) return false;
  if (ruling->is_fault()) return true;
  if (ruling->serial < serial) return false;
  if (!rank) return ruling->verdict.finding != ranks::Finding::kUndecided;
  const auto own = ruling->by_rank.find(*rank);
  if (own == ruling->by_rank.end()) return false;
  return own->second.cleared == own->second.ahead || (cleared > 0 && own->second.cleared >= cleared);
}

bool WaitingRoom::HasRoomFor(const std::string& caller) const {
  const auto own = by_caller_.find(caller);
  return (own != by_caller_.end() ? own->second : 0) < 2 * (max_calls_ - calls_.size());
}

void WaitingRoom::Hold(Ticket ticket, Call call) {
  Job& job = jobs_[call.job];
  job.tickets.insert(ticket);
  job.held_ranks += static_cast<size_t>(call.awaited.rank.has_value());
  ++by_caller_[call.job.caller];
  by_end_.emplace(call.until, ticket);
  calls_.emplace(ticket, std::move(call));
}

std::vector<WaitingRoom::Call> WaitingRoom::Take(Ticket ticket) {
  return calls_.contains(ticket) ? TakeAll({ticket}) : std::vector<Call>();
}

std::vector<WaitingRoom::Call> WaitingRoom::TakeMet(const JobId& job,
                                                    const std::shared_ptr<const Ruling>& ruling,
                                                    Clock::time_point now) {
  const auto found = jobs_.find(job);
  if (found == jobs_.end()) return {};
  Job& own = found->second;
  std::vector<Ticket> met;
  for (const Ticket ticket : own.tickets) {
    if (calls_.at(ticket).awaited.IsMetBy(ruling.get())) met.push_back(ticket);
  }
  if (own.held_ranks > 0) {
    own.Follow(ruling);
    own.first_vain_wait = now;
  }
  return TakeAll(met);
}

std::vector<WaitingRoom::Call> WaitingRoom::TakeDue(Clock::time_point now) {
  std::vector<Ticket> due;
  for (auto next = by_end_.begin(); next != by_end_.end() && next->first <= now; ++next)
    due.push_back(next->second);
  return TakeAll(due);
}

std::vector<WaitingRoom::Call> WaitingRoom::TakeAll(const std::vector<Ticket>& tickets) {
  std::vector<Call> taken;
  taken.reserve(tickets.size());
  for (const Ticket ticket : tickets) {
    const Call& call = taken.emplace_back(std::move(calls_.extract(ticket).mapped()));
    Job& job = jobs_.at(call.job);
    job.tickets.erase(ticket);
    job.held_ranks -= static_cast<size_t>(call.awaited.rank.has_value());
    if (--by_caller_[call.job.caller] == 0) by_caller_.erase(call.job.caller);
    by_end_.erase({call.until, ticket});
  }
  return taken;
}

void WaitingRoom::Job::Follow(const std::shared_ptr<const Ruling>& latest) {
  if (ruling == latest) return;
  ruling = latest;
  first_vain_wait.reset();
  waited_in_vain = {};
}

void WaitingRoom::NoteWait(const JobId& job, const Awaited& awaited,
                           const std::shared_ptr<const Ruling>& ruling, Clock::time_point now) {
  Job& own = jobs_[job];
  own.Follow(ruling);
  own.last_wait = now;
  if (awaited.IsMetBy(ruling.get())) return;
  own.first_vain_wait = own.first_vain_wait.value_or(now);
  own.waited_in_vain = now - *own.first_vain_wait;
}

bool WaitingRoom::HasWaitingRank(const JobId& job, Clock::time_point now) const {
  const auto own = jobs_.find(job);
  return own != jobs_.end() && (own->second.held_ranks > 0 || now < own->second.last_wait + kWaitingLasts);
}

std::vector<WaitingRoom::Undecided> WaitingRoom::TakeUndecided(Clock::time_point now) {
  std::vector<Undecided> undecided;
  std::erase_if(jobs_, [&](const auto& entry) {
    const auto& [id, job] = entry;
    if (!job.tickets.empty() || now < job.last_wait + kWaitingLasts) return false;
    if (job.waited_in_vain >= kShortestVainWait) undecided.push_back({id, job.ruling, job.waited_in_vain});
    return true;
  });
  return undecided;
}

}  // namespace graphkiln
