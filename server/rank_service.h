// What the CheckRanks call does: reports in, verdicts out, and the records of a job that has a fault.
#pragma once

#include <array>
#include <condition_variable>
#include <thread>

#include <spdlog/fwd.h>

#include "core/formats/rank_reports.h"
#include "graphkiln/v1/compiler.pb.h"
#include "server/caller.h"
#include "server/metrics.h"
#include "server/parts/flight_recorder.h"
#include "server/parts/job_board.h"
#include "server/parts/waiting_room.h"
#include "server/report_saver.h"

namespace graphkiln {

// Thread-safe. A small job is judged within the call that brings a report, and a large one on threads of its
// own.
class RankService {
 public:
  struct Call {
    WaitingRoom::Ticket ticket = 0;  // No other call has it.
    Caller caller;
    std::chrono::system_clock::time_point deadline;
    // Called once: later and on another thread, if the call is held.
    std::function<void(const StatusOr<v1::CheckRanksResponse>&)> respond;
  };

  // All of these outlive it. `dumps` may be null.
  RankService(JobLimits limits, FlightRecorder& recorder, DumpDirectory* dumps, OnEviction on_eviction,
              const Metrics& metrics, spdlog::logger& log);

  // `request` is a serialised CheckRanksRequest.
  void Check(std::string_view request, Call call);
  // Answers the call now, if it is held.
  void Release(WaitingRoom::Ticket ticket);
  // The same for all, and no more are held.
  void StopHolding();

  // Writes the job's reports that have not been written. There must be a dump directory.
  Status SaveReports(const JobId& job) { return saver_->SaveNew(job); }

  std::vector<Reading> ReadLevels() const;

 private:
  struct Question {
    JobId job;
    std::optional<ranks::Rank> rank;
    bool is_waiting = false;
    uint32_t until_cleared = 0;
    std::chrono::milliseconds hold{};
  };

  StatusOr<Question> Take(std::string_view request, const Caller& caller);
  bool Hold(const Question& question, Call& call);
  v1::CheckRanksResponse Answer(const Question& question);
  void Judge(const JobId& job, JobBoard::Pace pace);
  void NoteFault(const JobId& job, const Ruling& ruling);
  void KeepTime(const std::stop_token& stop);
  bool exports() const { return dumps_ != nullptr && recorder_.is_on(); }
  bool WarnIfFailed(const JobId& job, const Status& saved);

  const std::chrono::milliseconds longest_hold_;  // A job must not expire while its ranks wait.
  ReportReader reader_;
  JobBoard board_;
  FlightRecorder& recorder_;
  DumpDirectory* dumps_;
  std::optional<ReportSaver> saver_;
  const Metrics& metrics_;
  spdlog::logger& log_;
  // Guards the room, and is held from a look at the board until the call is in it, so that no ruling passes
  // between the two.
  mutable std::mutex room_mutex_;
  std::condition_variable_any room_is_in_use_;
  WaitingRoom room_;
  bool holds_calls_ = true;
  std::jthread timekeeper_;
  std::array<std::jthread, 2> judges_;  // A job takes one at a time, so it holds up no other.
};

}  // namespace graphkiln
