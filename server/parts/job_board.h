// Holds the reports of each job's ranks, and the verdict on them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>

#include <absl/container/flat_hash_map.h>

#include "core/ranks/verdict.h"
#include "server/parts/job_reports.h"
#include "server/parts/shares.h"

namespace graphkiln {

struct JobLimits {
  size_t max_bytes = size_t{256} << 20U;
  std::chrono::seconds expiry = std::chrono::hours(1);  // After a job's last call.
  size_t max_held_calls = 65536;
};

// What came of judging a job once.
struct Ruling {
  struct Progress {
    uint32_t cleared = 0;
    uint32_t ahead = 0;
  };

  uint64_t serial = 0;  // Of the last report that it covers.
  ranks::Verdict verdict;
  absl::flat_hash_map<ranks::Rank, Progress> by_rank;

  bool is_fault() const { return IsFault(verdict.finding); }
};

// Thread-safe. When memory is full, reports go as Shares says. A report that is forgotten can leave a job
// undecided, and can never make a fault. A fault outlives its reports.
class JobBoard {
 public:
  using Clock = std::chrono::steady_clock;

  struct Posted {
    uint64_t serial = 0;
    std::shared_ptr<const ranks::Report> report;
  };

  // What is known of a job, for one of its ranks or for anyone.
  struct Standing {
    std::shared_ptr<const Ruling> ruling;  // Null until the job has been judged.
    uint64_t last_serial = 0;              // Of the job's reports. 0 if none is held.
    std::optional<uint64_t> own_serial;    // Of the rank's latest, if that is held.
  };

  explicit JobBoard(
      JobLimits limits, OnEviction on_eviction = [](const Eviction&) {},
      std::function<Clock::time_point()> now = Clock::now)
      : limits_(limits), on_eviction_(std::move(on_eviction)), now_(std::move(now)) {}

  // `report` is valid. A job with a fault takes no more, so that its saved reports give the same verdict.
  Status Add(const JobId& id, ranks::Report report);
  std::shared_ptr<const ranks::Program> FindProgram(const JobId& id, const std::string& digest) const;
  Standing Look(const JobId& id, std::optional<ranks::Rank> rank);

  // Waits until some job is due. That is once its reports have paused, so that thousands are judged together.
  std::optional<JobId> AwaitDue(const std::stop_token& stop);

  // Judges the job, unless it has no new report, is resting, or is too large to be judged at once and that is
  // asked for. A job rests four times as long as its judgement took. Look shows a fault only after
  // `on_fault`.
  enum class Pace : uint8_t { kAtOnce, kAny };
  std::shared_ptr<const Ruling> Judge(const JobId& id, Pace pace,
                                      const std::function<void(const Ruling&)>& on_fault);

  // The oldest report after the last one that was marked as saved.
  std::optional<Posted> NextUnsaved(const JobId& id) const;
  void MarkSaved(const JobId& id, uint64_t serial);

  size_t job_count() const;
  size_t bytes() const;
  Clock::duration judging_time() const;

 private:
  struct Job {
    JobId id;
    ranks::Rank world_size = 0;
    JobReports reports;
    uint64_t last_serial = 0;
    uint64_t saved_serial = 0;
    size_t lost_reports = 0;  // That a verdict may have needed.
    std::shared_ptr<const Ruling> ruling;
    bool is_held = true;
    bool is_being_judged = false;
    size_t verdict_bytes = 0;  // Of the latest. An undecided one lists the ranks that have not come.
    size_t fault_bytes = 0;    // Set once it has a fault.
    Clock::time_point last_call;
    Clock::time_point first_unjudged;  // When the first and the last report came that no judgement has seen.
    Clock::time_point last_unjudged;
    Clock::time_point last_judged;
    Clock::duration judging_time{};  // The last time, without what other threads took.

    bool has_fault() const { return fault_bytes > 0; }
    Clock::time_point rested() const;
    Clock::time_point due() const;
  };
  using Jobs = std::list<std::shared_ptr<Job>>;

  std::shared_ptr<Job> Touch(const JobId& id);
  void Close(Job& job, const JobReports::BySerial& judged, const ranks::Verdict& fault);
  void Charge(const Job& job);
  void ChargeFaults(const std::string& caller, size_t added, size_t removed);
  void MakeRoom(const JobId& adder);
  void Forget(Jobs::iterator place);

  const JobLimits limits_;
  const OnEviction on_eviction_;
  const std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;  // Guards all below, and every job.
  std::condition_variable_any has_unjudged_;
  Jobs jobs_;  // The quietest first.
  std::map<JobId, Jobs::iterator> index_;
  std::set<Job*> unjudged_;
  uint64_t changes_ = 0;                       // That may have made some job due sooner.
  std::map<std::string, size_t> fault_bytes_;  // By caller.
  Shares shares_;
  Clock::duration judging_time_{};
  // From the time of day, so that saved reports stay in order across a restart.
  uint64_t last_serial_ = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
};

}  // namespace graphkiln
