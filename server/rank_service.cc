#include "server/rank_service.h"

#include <absl/strings/str_replace.h>
#include <spdlog/logger.h>

#include "core/formats/rank_reports.h"
#include "core/formats/stored.h"

namespace graphkiln {

StatusOr<v1::CheckRanksResponse> RankService::Check(const v1::CheckRanksRequest& request,
                                                    const Caller& caller) {
  const JobId job{request.job(), caller.name};
  if (job.name.empty() || job.name.size() > ranks::kMaxTextBytes)
    return Invalid("a job needs an id of 1 to {} bytes", ranks::kMaxTextBytes);
  std::optional<ranks::Rank> rank;
  if (request.has_waiting_rank()) rank = request.waiting_rank();
  if (request.has_report()) {
    GK_RETURN_IF_ERROR(Take(job, request.report()));
    rank = request.report().rank();
  }
  const JobBoard::Answer answer = board_.Ask(job, rank, request.has_waiting_rank());
  metrics_.VerdictGiven(answer.verdict->finding);

  v1::CheckRanksResponse response;
  ToProto(*answer.verdict, *response.mutable_verdict());
  response.set_cleared(answer.cleared);
  response.set_rank_is_waiting(answer.rank_is_waiting);
  if (answer.is_new_fault) {
    metrics_.FaultFound(answer.verdict->finding);
    log_.error("job {}: {}", Cite(job.name), absl::StrReplaceAll(answer.verdict->message, {{"\n ", ";"}}));
  }
  if (IsFault(answer.verdict->finding) && exports()) {
    Status saved = SaveReports(job);
    if (answer.is_new_fault)
      saved.Update(recorder_.Export({.module = job.name, .caller = job.caller}).status());
    WarnIfFailed(job, saved);
    if (saved.ok()) response.set_records_directory(AsUtf8(dumps_->PathOf({})));
  }
  return response;
}

Status RankService::Take(const JobId& job, const v1::RankReport& proto) {
  GK_ASSIGN_OR_RETURN(ranks::Report report,
                      At(fmt::format("the report of rank {}", proto.rank()), FromProto(proto)));
  // What is under way comes often, and is worth a file only beside something else.
  const bool save_now = report.moment != ranks::Moment::kUnderWay && recorder_.exports_always();
  GK_RETURN_IF_ERROR(board_.Add(job, std::move(report)));
  if (save_now) WarnIfFailed(job, SaveReports(job));
  return OkStatus();
}

Status RankService::SaveReports(const JobId& job) {
  const std::scoped_lock lock(saving_mutex_);
  for (const auto& [serial, report] : board_.Unsaved(job)) {
    const std::string stem = DumpStem(job.name, fmt::format("rank_{}", report->rank), NewRequestId());
    GK_RETURN_IF_ERROR(dumps_
                           ->Write({.file = stem + std::string(kReportSuffix)},
                                   StoreReport({job.name, serial, *report, job.caller}))
                           .status());
    board_.MarkSaved(job, serial);
  }
  return OkStatus();
}

void RankService::WarnIfFailed(const JobId& job, const Status& saved) {
  if (saved.ok()) return;
  metrics_.DumpFailed();
  log_.warn("job {}: could not save its records: {}", Cite(job.name), Message(saved));
}

}  // namespace graphkiln
