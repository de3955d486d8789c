// What the CheckRanks call does: reports in, verdicts out, and the records of a job that has a fault.
#pragma once

#include <spdlog/fwd.h>

#include "graphkiln/v1/compiler.pb.h"
#include "server/caller.h"
#include "server/metrics.h"
#include "server/parts/flight_recorder.h"
#include "server/parts/job_board.h"

namespace graphkiln {

// Thread-safe.
class RankService {
 public:
  // All of these outlive it. `dumps` may be null.
  RankService(JobLimits limits, FlightRecorder& recorder, DumpDirectory* dumps, const Metrics& metrics,
              spdlog::logger& log)
      : board_(limits), recorder_(recorder), dumps_(dumps), metrics_(metrics), log_(log) {}

  StatusOr<v1::CheckRanksResponse> Check(const v1::CheckRanksRequest& request, const Caller& caller);

  // Writes the job's reports that have not been written. There must be a dump directory.
  Status SaveReports(const JobId& job);

  const JobBoard& board() const { return board_; }

 private:
  bool exports() const { return dumps_ != nullptr && recorder_.is_on(); }
  Status Take(const JobId& job, const v1::RankReport& proto);
  void WarnIfFailed(const JobId& job, const Status& saved);

  JobBoard board_;
  FlightRecorder& recorder_;
  DumpDirectory* dumps_;
  const Metrics& metrics_;
  spdlog::logger& log_;
  std::mutex saving_mutex_;  // Each report is saved once, and before any rank hears of a fault.
};

}  // namespace graphkiln
