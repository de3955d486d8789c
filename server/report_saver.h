#pragma once

#include <mutex>

#include "server/parts/dump_directory.h"
#include "server/parts/job_board.h"

namespace graphkiln {

// Writes each of a job's reports once, for `graphkiln ranks`. A long list of collectives goes in a file
// beside its report, which is one copy for all ranks that share the list. Thread-safe.
class ReportSaver {
 public:
  // Both outlive it.
  ReportSaver(JobBoard& board, DumpDirectory& dumps) : board_(board), dumps_(dumps) {}

  Status SaveNew(const JobId& job);

 private:
  Status Save(const JobId& job, const JobBoard::Posted& posted);

  JobBoard& board_;
  DumpDirectory& dumps_;
  std::mutex mutex_;  // Held for one report at a time, so that a large job holds up no other.
};

}  // namespace graphkiln
