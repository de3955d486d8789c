// Holds the reports of each job's ranks, and the verdict on them.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "core/ranks/verdict.h"

namespace graphkiln {

struct JobLimits {
  size_t max_bytes = size_t{256} << 20U;
  std::chrono::seconds expiry = std::chrono::hours(1);  // After a job's last call.
};

// Each caller has names of its own, so none can reach another's job.
struct JobId {
  std::string name;
  std::string caller;

  auto operator<=>(const JobId&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const JobId& id) {
    return Hash::combine(std::move(hash), id.name, id.caller);
  }
};

// Thread-safe. When memory is full, the oldest reports of the quietest job go. A report that is forgotten can
// leave a job undecided, and can never make a fault.
class JobBoard {
 public:
  using Clock = std::chrono::steady_clock;

  struct Posted {
    uint64_t serial = 0;
    std::shared_ptr<const ranks::Report> report;
  };

  struct Answer {
    std::shared_ptr<const ranks::Verdict> verdict;
    uint32_t cleared = 0;
    bool rank_is_waiting = false;
    bool is_new_fault = false;  // True for one call in all.
  };

  explicit JobBoard(JobLimits limits, std::function<Clock::time_point()> now = Clock::now)
      : limits_(limits), now_(std::move(now)) {}

  // `report` is valid. A job with a fault takes no more, so that its saved reports give the same verdict.
  Status Add(const JobId& id, ranks::Report report);

  // Judges the job anew if there are new reports. However many ranks ask, a job takes at most a fifth of one
  // thread's time for that, and in between the answer is "undecided".
  Answer Ask(const JobId& id, std::optional<ranks::Rank> caller, bool is_waiting);

  // The reports after the last one that was marked as saved, oldest first.
  std::vector<Posted> Unsaved(const JobId& id);
  void MarkSaved(const JobId& id, uint64_t serial);

  size_t job_count() const;
  size_t bytes() const;

 private:
  struct Entry : Posted {
    size_t bytes = 0;
    size_t list_hash = 0;
  };

  // Ranks that run one graph report one list.
  struct SharedList {
    std::shared_ptr<const ranks::Collectives> collectives;
    size_t users = 0;
  };

  struct Job {
    JobId id;
    ranks::Rank world_size = 0;
    std::map<uint64_t, Entry> entries;                     // By serial.
    absl::flat_hash_map<ranks::Rank, uint64_t> under_way;  // Of those, only each rank's latest is kept.
    absl::flat_hash_map<ranks::Rank, uint64_t> latest;     // Each rank's latest of the others.
    uint64_t last_serial = 0;
    uint64_t judged_serial = 0;
    uint64_t saved_serial = 0;
    std::shared_ptr<const ranks::Verdict> verdict;
    absl::flat_hash_map<ranks::Rank, uint32_t> cleared;
    Clock::time_point last_call;
    Clock::time_point waiting_until;
    Clock::time_point next_judgement;

    bool has_fault() const { return verdict && IsFault(verdict->finding); }
  };
  using Jobs = std::list<std::shared_ptr<Job>>;

  std::shared_ptr<Job> Touch(const JobId& id);
  void Judge(Job& job, std::unique_lock<std::mutex>& lock);
  void Share(Entry& entry, ranks::Report& report);
  void Forget(Job& job, uint64_t serial);
  void ForgetQuietest(bool whole_job);

  const JobLimits limits_;
  const std::function<Clock::time_point()> now_;
  mutable std::mutex mutex_;  // Guards all below, and every job.
  Jobs jobs_;                 // The quietest first.
  absl::flat_hash_map<JobId, Jobs::iterator> index_;
  absl::flat_hash_map<size_t, SharedList> lists_;  // By hash.
  size_t total_bytes_ = 0;
  // From the time of day, so that saved reports stay in order across a restart.
  uint64_t last_serial_ = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
};

}  // namespace graphkiln
