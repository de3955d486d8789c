// Decides whether a request's work may run, and when: by the memory that it needs, and by the crashes that it
// was in.
#pragma once

#include <atomic>

#include <spdlog/fwd.h>

#include "server/metrics.h"
#include "server/parts/dump_directory.h"
#include "server/parts/lru.h"
#include "server/parts/memory_budget.h"
#include "server/parts/quarantine.h"
#include "server/trial.h"

namespace graphkiln {

struct AdmissionOptions {
  size_t memory_bytes = 0;  // For all compiles. With 0, everything is admitted at once.
  size_t spare_bytes = 0;   // For reading graphs, when compiles leave no other.
  bool quarantines = false;
};

// Digests that tell a request again without reading its graph.
struct RequestKeys {
  std::string request;
  std::string family;  // The same for requests that differ only in their plan's budget and sizes.
};

// Thread-safe.
class Admission {
 public:
  // A crash in one leaves the other free to run, so that a result that is stored can still be found.
  enum class Step : uint8_t { kRead, kCompile };

  struct Work {
    const RequestKeys& keys;
    Step step = Step::kRead;
    std::string_view request;  // For a reproducer.
    size_t likely_bytes = 0;
    bool may_wait = true;  // A read that may not is UNAVAILABLE where it would.
    // Frees what earlier work has left on the lease.
    std::function<void()> give_back;
    // It runs again if it was stopped for memory that others held.
    std::function<Status(const std::stop_token&)> run;
  };

  // Crash records are kept in `directory`, unless that is empty. The pointers may be null.
  Admission(const AdmissionOptions& options, const std::filesystem::path& directory, DumpDirectory* dumps,
            SharedStore* store, kernels::Toolchain toolchain, spdlog::logger& log);

  bool is_on() const { return budget_.bytes() > 0; }
  MemoryBudget& budget() { return budget_; }
  Quarantine& quarantine() { return quarantine_; }

  // What Run will say, as far as that is known without any wait.
  Status CheckKnown(const RequestKeys& keys, Step step);
  // RESOURCE_EXHAUSTED if it can never fit, and FAILED_PRECONDITION if it is in quarantine.
  Status Run(const Work& work, MemoryLease& lease, const std::stop_token& stop, spdlog::logger& log);

  std::vector<Reading> Read() const;

 private:
  Status RunWithinLease(const Work& work, const CrashRecord& record, MemoryLease& lease,
                        const std::stop_token& stop, spdlog::logger& log);
  Status RunOnSpareMemory(const Work& work, const CrashRecord& record, const std::stop_token& stop);
  bool CrashesElsewhere(const Work& work, const CrashRecord& record, const std::stop_token& stop);
  std::string SaveReproducer(std::string_view request, spdlog::logger& log);
  size_t KnownNeed(const RequestKeys& keys);
  Status RefuseForMemory(size_t bytes);
  Status RefuseForCrash(const CrashRecord& record);

  DumpDirectory* const dumps_;
  const TrialSettings trial_;
  MemoryBudget budget_;
  MemoryBudget spare_;
  Quarantine quarantine_;
  std::mutex mutex_;
  Lru<size_t> needs_;  // Of requests that have outgrown a lease. Guarded by mutex_.
  std::atomic<size_t> memory_refusals_;
  std::atomic<size_t> restarts_;
  std::atomic<size_t> crash_refusals_;
  std::atomic<size_t> lone_runs_;
};

}  // namespace graphkiln
