#include "server/parts/job_board.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "core/base/text.h"

namespace graphkiln {
namespace {

using namespace std::chrono_literals;

constexpr size_t kJobBytes = 4096;
constexpr int kRestPerJudgement = 4;
// While reports keep coming, the rest is this long.
constexpr int kRestInAStream = 64;
constexpr auto kShortestPause = 5ms;
// A few milliseconds of judging.
constexpr size_t kMostWorkAtOnce = 200'000;

// A caller's faults share its memory as one more job, which no real one's name is.
JobId FaultsOf(const std::string& caller) { return {"", caller}; }

std::chrono::nanoseconds ThreadTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

size_t MemoryOf(const ranks::Verdict& verdict) {
  size_t bytes = kJobBytes + 2 * verdict.message.size();
  for (const ranks::Party& party : verdict.parties) bytes += party.ranks.size() * sizeof(ranks::Rank);
  return bytes;
}

Ruling RulingOn(const JobReports::BySerial& held, uint64_t serial, size_t lost_reports) {
  std::vector<const ranks::Report*> reports;
  reports.reserve(held.size());
  for (const auto& [unused, report] : held) reports.push_back(report.get());
  const ranks::Lineup lineup(reports);
  ranks::Judgement judgement = ranks::Judge(lineup);
  Ruling ruling{.serial = serial, .verdict = std::move(judgement.verdict)};
  ruling.by_rank.reserve(judgement.cleared.size());
  for (size_t i = 0; i < judgement.cleared.size(); ++i) {
    const ranks::Lineup::Member& member = lineup.members()[i];
    const size_t ahead = member.ahead.empty() ? 0 : member.ahead[0].report->program->collectives().size();
    ruling.by_rank[member.rank] = {judgement.cleared[i], static_cast<uint32_t>(ahead)};
  }
  if (lost_reports > 0 && ruling.verdict.finding == ranks::Finding::kUndecided) {
    ruling.verdict.message += fmt::format(
        "\n  the server has evicted {} of this job's reports; raise its --jobs-max-bytes", lost_reports);
  }
  return ruling;
}

}  // namespace

JobBoard::Clock::time_point JobBoard::Job::rested() const {
  return is_being_judged ? Clock::time_point::max() : last_judged + judging_time * kRestPerJudgement;
}

JobBoard::Clock::time_point JobBoard::Job::due() const {
  const Clock::duration pause = std::max<Clock::duration>(judging_time, kShortestPause);
  const Clock::duration patience = std::min<Clock::duration>(pause * kRestInAStream, 5s);
  return std::max(rested(), std::min(last_unjudged + pause, first_unjudged + patience));
}

Status JobBoard::Add(const JobId& id, ranks::Report report) {
  if (const size_t bytes = kJobBytes + report.program->memory(); bytes > limits_.max_bytes)
    return absl::ResourceExhaustedError(
        fmt::format("a report of {} bytes is over the limit of {} for all jobs", bytes, limits_.max_bytes));

  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Job> job = Touch(id);
  if (!job) {
    job = jobs_.emplace_back(
        std::make_shared<Job>(Job{.id = id, .world_size = report.world_size, .last_call = now_()}));
    index_[id] = std::prev(jobs_.end());
  }
  if (report.world_size != job->world_size)
    return Invalid("rank {} says that the job {} has {} ranks, and others said {}", report.rank,
                   Cite(id.name), report.world_size, job->world_size);
  if (job->has_fault() ||
      !job->reports.Add(++last_serial_, std::make_shared<const ranks::Report>(std::move(report))))
    return OkStatus();

  job->last_serial = last_serial_;
  job->last_unjudged = now_();
  if (unjudged_.insert(job.get()).second) {
    job->first_unjudged = job->last_unjudged;
    ++changes_;
    has_unjudged_.notify_all();
  }
  Charge(*job);
  MakeRoom(id);
  if (job->is_held) return OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "the report is over its job's share of the limit of {} bytes for all jobs", limits_.max_bytes));
}

std::shared_ptr<const ranks::Program> JobBoard::FindProgram(const JobId& id,
                                                            const std::string& digest) const {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(id);
  return found != index_.end() ? (*found->second)->reports.FindProgram(digest) : nullptr;
}

JobBoard::Standing JobBoard::Look(const JobId& id, std::optional<ranks::Rank> rank) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Job> job = Touch(id);
  if (!job) return {};
  return {job->ruling, job->last_serial, rank ? job->reports.LatestOf(*rank) : std::nullopt};
}

std::optional<JobId> JobBoard::AwaitDue(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const auto next = std::ranges::min_element(unjudged_, {}, &Job::due);
    const Clock::time_point due = next != unjudged_.end() ? (*next)->due() : Clock::time_point::max();
    if (due <= now_()) return (*next)->id;
    has_unjudged_.wait_until(lock, stop, std::min(due, now_() + 1h),
                             [&, seen = changes_] { return changes_ != seen; });
  }
  return std::nullopt;
}

std::shared_ptr<const Ruling> JobBoard::Judge(const JobId& id, Pace pace,
                                              const std::function<void(const Ruling&)>& on_fault) {
  std::unique_lock lock(mutex_);
  const auto found = index_.find(id);
  if (found == index_.end()) return nullptr;
  const std::shared_ptr<Job> job = *found->second;
  const bool is_too_large = pace == Pace::kAtOnce && job->reports.work() + job->world_size > kMostWorkAtOnce;
  const Clock::time_point start = now_();
  if (is_too_large || start < job->rested() || unjudged_.erase(job.get()) == 0) return nullptr;
  job->is_being_judged = true;
  const JobReports::BySerial judged = job->reports.by_serial();
  const uint64_t serial = job->last_serial;
  const size_t lost_reports = job->lost_reports;

  lock.unlock();
  const std::chrono::nanoseconds used_before = ThreadTime();
  auto ruling = std::make_shared<const Ruling>(RulingOn(judged, serial, lost_reports));
  const std::chrono::nanoseconds used = ThreadTime() - used_before;
  lock.lock();
  job->judging_time = std::min(used, now_() - start);
  judging_time_ += job->judging_time;
  if (ruling->is_fault()) {
    if (job->is_held) Close(*job, judged, ruling->verdict);
    lock.unlock();
    on_fault(*ruling);
    lock.lock();
  } else if (job->is_held) {
    job->verdict_bytes = MemoryOf(ruling->verdict);
    Charge(*job);
    MakeRoom(id);
  }
  job->ruling = ruling;
  job->last_judged = now_();
  job->is_being_judged = false;
  if (unjudged_.contains(job.get())) {
    ++changes_;
    has_unjudged_.notify_all();
  }
  return ruling;
}

// Goes back to the reports that gave the fault.
void JobBoard::Close(Job& job, const JobReports::BySerial& judged, const ranks::Verdict& fault) {
  if (unjudged_.erase(&job) > 0) {
    job.reports = {};
    for (const auto& [serial, report] : judged) job.reports.Add(serial, report);
  }
  job.fault_bytes = MemoryOf(fault);
  ChargeFaults(job.id.caller, job.fault_bytes, 0);
  Charge(job);
  MakeRoom(job.id);
}

std::optional<JobBoard::Posted> JobBoard::NextUnsaved(const JobId& id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(id);
  if (found == index_.end()) return std::nullopt;
  const Job& job = **found->second;
  const auto next = job.reports.by_serial().upper_bound(job.saved_serial);
  if (next == job.reports.by_serial().end()) return std::nullopt;
  return Posted{next->first, next->second};
}

void JobBoard::MarkSaved(const JobId& id, uint64_t serial) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = index_.find(id); found != index_.end()) (*found->second)->saved_serial = serial;
}

size_t JobBoard::job_count() const {
  const std::scoped_lock lock(mutex_);
  return jobs_.size();
}

size_t JobBoard::bytes() const {
  const std::scoped_lock lock(mutex_);
  return shares_.bytes();
}

JobBoard::Clock::duration JobBoard::judging_time() const {
  const std::scoped_lock lock(mutex_);
  return judging_time_;
}

// Null if the job is not held, or no longer.
std::shared_ptr<JobBoard::Job> JobBoard::Touch(const JobId& id) {
  while (!jobs_.empty() && now_() - jobs_.front()->last_call > limits_.expiry) Forget(jobs_.begin());
  const auto found = index_.find(id);
  if (found == index_.end()) return nullptr;
  jobs_.splice(jobs_.end(), jobs_, found->second);
  jobs_.back()->last_call = now_();
  shares_.Touch(id);
  return jobs_.back();
}

void JobBoard::Charge(const Job& job) {
  shares_.Set(job.id, job.reports.bytes() + (job.has_fault() ? 0 : std::max(kJobBytes, job.verdict_bytes)));
}

void JobBoard::ChargeFaults(const std::string& caller, size_t added, size_t removed) {
  const size_t bytes = fault_bytes_[caller] += added - removed;
  if (bytes == 0) fault_bytes_.erase(caller);
  shares_.Set(FaultsOf(caller), bytes);
  shares_.Touch(FaultsOf(caller), Shares::Clock::time_point::max());  // They are never the quietest.
}

void JobBoard::MakeRoom(const JobId& adder) {
  while (shares_.bytes() > limits_.max_bytes) {
    const JobId victim = shares_.NextToGiveWay(adder);
    if (victim == FaultsOf(victim.caller)) {
      const auto oldest = std::ranges::find_if(
          jobs_, [&](const auto& job) { return job->id.caller == victim.caller && job->has_fault(); });
      on_eviction_({Eviction::Kind::kReport, true, (*oldest)->id, adder});
      Forget(oldest);
      continue;
    }
    const auto place = index_.at(victim);
    Job& job = **place;
    const bool is_needed = job.reports.DropOne() && !job.has_fault();
    job.lost_reports += static_cast<size_t>(is_needed);
    on_eviction_({Eviction::Kind::kReport, is_needed, victim, adder});
    Charge(job);
    if (job.reports.by_serial().empty() && !job.has_fault()) Forget(place);
  }
}

void JobBoard::Forget(Jobs::iterator place) {
  Job& job = **place;
  job.is_held = false;
  shares_.Set(job.id, 0);
  if (job.has_fault()) ChargeFaults(job.id.caller, 0, job.fault_bytes);
  unjudged_.erase(&job);
  index_.erase(job.id);
  jobs_.erase(place);
}

}  // namespace graphkiln
