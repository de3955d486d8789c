#include "server/parts/job_board.h"

#include <utility>

#include "core/base/text.h"

namespace graphkiln {
namespace {

using namespace std::chrono_literals;

constexpr size_t kJobBytes = 4096;
// What judging takes for each collective of each rank, shared list or not.
constexpr size_t kJudgingBytes = 32;
constexpr int kRestPerJudgement = 4;
// Longer than the pause between two calls of a waiting rank.
constexpr auto kWaitingLasts = 2s;

size_t MemoryOf(const ranks::Collectives& collectives) {
  size_t bytes = 0;
  for (const ranks::Collective& c : collectives)
    bytes += sizeof c + c.op.size() + c.dtype.size() + c.shape.size() + c.reduce_op.size() + c.node.size() +
             c.source.size();
  return bytes;
}

size_t MemoryBesideList(const ranks::Report& report) {
  size_t bytes = 4 * sizeof report + report.collectives->size() * kJudgingBytes;
  for (const ranks::Channel& channel : report.channels)
    bytes += sizeof channel + channel.name.size() + channel.ranks.size() * sizeof(ranks::Rank);
  return bytes;
}

size_t HashOf(const ranks::Collectives& collectives) {
  size_t hash = 0;
  for (const ranks::Collective& c : collectives)
    hash = absl::HashOf(hash, c.channel, c.op, c.dtype, c.shape, c.bytes, c.reduce_op, c.root, c.overlap,
                        c.node, c.source);
  return hash;
}

std::shared_ptr<const ranks::Verdict> Undecided(std::string_view reason) {
  return std::make_shared<const ranks::Verdict>(
      ranks::Verdict{.message = fmt::format("cannot be judged yet: {}", reason)});
}

}  // namespace

Status JobBoard::Add(const JobId& id, ranks::Report report) {
  Entry entry{.bytes = MemoryBesideList(report), .list_hash = HashOf(*report.collectives)};
  if (const size_t bytes = kJobBytes + entry.bytes + MemoryOf(*report.collectives); bytes > limits_.max_bytes)
    return absl::ResourceExhaustedError(
        fmt::format("a report of {} bytes is over the limit of {} for all jobs", bytes, limits_.max_bytes));

  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Job> job = Touch(id);
  if (!job) {
    job = jobs_.emplace_back(
        std::make_shared<Job>(Job{.id = id, .world_size = report.world_size, .last_call = now_()}));
    index_[id] = std::prev(jobs_.end());
    total_bytes_ += kJobBytes;
  }
  if (report.world_size != job->world_size)
    return Invalid("rank {} says that the job {} has {} ranks, and others said {}", report.rank,
                   Cite(id.name), report.world_size, job->world_size);
  if (job->has_fault()) return OkStatus();

  job->last_serial = entry.serial = ++last_serial_;
  if (report.moment == ranks::Moment::kUnderWay) {
    if (const auto earlier = job->under_way.find(report.rank); earlier != job->under_way.end())
      Forget(*job, earlier->second);
    job->under_way[report.rank] = entry.serial;
  } else {
    job->latest[report.rank] = entry.serial;
  }
  Share(entry, report);
  entry.report = std::make_shared<const ranks::Report>(std::move(report));
  total_bytes_ += entry.bytes;
  job->entries.emplace(job->last_serial, std::move(entry));
  while (total_bytes_ > limits_.max_bytes) ForgetQuietest(false);
  return OkStatus();
}

JobBoard::Answer JobBoard::Ask(const JobId& id, std::optional<ranks::Rank> caller, bool is_waiting) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Job> job = Touch(id);
  if (!job) return {Undecided("the server holds no report of this job")};
  if (is_waiting) job->waiting_until = now_() + kWaitingLasts;

  const bool is_due =
      !job->has_fault() && job->judged_serial < job->last_serial && now_() >= job->next_judgement;
  if (is_due) Judge(*job, lock);
  Answer answer{.verdict = job->verdict,
                .rank_is_waiting = now_() < job->waiting_until,
                .is_new_fault = is_due && job->has_fault()};
  if (job->has_fault()) return answer;
  if (job->judged_serial < job->last_serial)
    answer.verdict = Undecided("the latest reports are waiting their turn");
  const auto latest = caller ? job->latest.find(*caller) : job->latest.end();
  if (latest != job->latest.end() && latest->second <= job->judged_serial)
    answer.cleared = job->cleared[*caller];
  return answer;
}

void JobBoard::Judge(Job& job, std::unique_lock<std::mutex>& lock) {
  std::vector<std::shared_ptr<const ranks::Report>> held;
  std::vector<const ranks::Report*> reports;
  reports.reserve(job.entries.size());
  for (const auto& [serial, entry] : job.entries) reports.push_back(held.emplace_back(entry.report).get());
  const uint64_t judged_serial = job.last_serial;
  const Clock::time_point start = now_();
  job.next_judgement = Clock::time_point::max();

  lock.unlock();
  const ranks::Lineup lineup(reports);
  ranks::Judgement judgement = ranks::Judge(lineup);
  lock.lock();

  job.judged_serial = judged_serial;
  job.next_judgement = now_() + (now_() - start) * kRestPerJudgement;
  job.verdict = std::make_shared<const ranks::Verdict>(std::move(judgement.verdict));
  job.cleared.clear();
  for (size_t i = 0; i < judgement.cleared.size(); ++i)
    job.cleared[lineup.members()[i].rank] = judgement.cleared[i];
  while (job.has_fault() && !job.entries.empty() && job.entries.rbegin()->first > judged_serial)
    Forget(job, job.entries.rbegin()->first);
}

std::vector<JobBoard::Posted> JobBoard::Unsaved(const JobId& id) {
  const std::scoped_lock lock(mutex_);
  std::vector<Posted> unsaved;
  if (const std::shared_ptr<Job> job = Touch(id)) {
    for (auto next = job->entries.upper_bound(job->saved_serial); next != job->entries.end(); ++next)
      unsaved.push_back(next->second);
  }
  return unsaved;
}

void JobBoard::MarkSaved(const JobId& id, uint64_t serial) {
  const std::scoped_lock lock(mutex_);
  if (const std::shared_ptr<Job> job = Touch(id)) job->saved_serial = serial;
}

size_t JobBoard::job_count() const {
  const std::scoped_lock lock(mutex_);
  return jobs_.size();
}

size_t JobBoard::bytes() const {
  const std::scoped_lock lock(mutex_);
  return total_bytes_;
}

// Null if the job is not held, or no longer.
std::shared_ptr<JobBoard::Job> JobBoard::Touch(const JobId& id) {
  while (!jobs_.empty() && now_() - jobs_.front()->last_call > limits_.expiry) ForgetQuietest(true);
  const auto found = index_.find(id);
  if (found == index_.end()) return nullptr;
  jobs_.splice(jobs_.end(), jobs_, found->second);
  jobs_.back()->last_call = now_();
  return jobs_.back();
}

void JobBoard::Share(Entry& entry, ranks::Report& report) {
  while (lists_.contains(entry.list_hash) && *lists_[entry.list_hash].collectives != *report.collectives)
    ++entry.list_hash;
  SharedList& list = lists_[entry.list_hash];
  if (list.users++ == 0) {
    list.collectives = report.collectives;
    total_bytes_ += MemoryOf(*list.collectives);
  }
  report.collectives = list.collectives;
}

void JobBoard::Forget(Job& job, uint64_t serial) {
  const Entry entry = std::move(job.entries.extract(serial).mapped());
  total_bytes_ -= entry.bytes;
  if (--lists_[entry.list_hash].users == 0) {
    total_bytes_ -= MemoryOf(*entry.report->collectives);
    lists_.erase(entry.list_hash);
  }
  auto& by_rank = entry.report->moment == ranks::Moment::kUnderWay ? job.under_way : job.latest;
  if (const auto found = by_rank.find(entry.report->rank); found != by_rank.end() && found->second == serial)
    by_rank.erase(found);
}

void JobBoard::ForgetQuietest(bool whole_job) {
  Job& job = *jobs_.front();
  while (!job.entries.empty()) {
    Forget(job, job.entries.begin()->first);
    if (!whole_job && !job.entries.empty()) return;
  }
  total_bytes_ -= kJobBytes;
  index_.erase(job.id);
  jobs_.pop_front();
}

}  // namespace graphkiln
