#include "server/rank_service.h"

#include <absl/strings/str_replace.h>
#include <spdlog/logger.h>

#include "core/formats/rank_reports.h"
#include "core/formats/stored.h"

namespace graphkiln {

StatusOr<v1::CheckRanksResponse> RankService::Check(const v1::CheckRanksRequest& request) {
  const std::string& job = request.job();
  if (job.empty() || job.size() > ranks::kMaxTextBytes)
    return Invalid("a job needs an id of 1 to {} bytes", ranks::kMaxTextBytes);
  std::optional<ranks::Rank> caller;
  if (request.has_waiting_rank()) caller = request.waiting_rank();
  if (request.has_report()) {
    GK_RETURN_IF_ERROR(Take(job, request.report()));
    caller = request.report().rank();
  }
  const JobBoard::Answer answer = board_.Ask(job, caller, request.has_waiting_rank());
  metrics_.JobsHeld(board_.job_count(), board_.bytes());

  v1::CheckRanksResponse response;
  ToProto(*answer.verdict, *response.mutable_verdict());
  response.set_cleared(answer.cleared);
  response.set_rank_is_waiting(answer.rank_is_waiting);
  if (answer.is_new_fault) {
    metrics_.FaultFound(answer.verdict->finding);
    log_.error("job {}: {}", Cite(job), absl::StrReplaceAll(answer.verdict->message, {{"\n ", ";"}}));
  }
  if (IsFault(answer.verdict->finding) && exports()) {
    Status saved = SaveReports(job);
    if (answer.is_new_fault) saved.Update(recorder_.Export({.module = job}).status());
    WarnIfFailed(job, saved);
    if (saved.ok()) response.set_records_directory(AsUtf8(dumps_->PathOf({})));
  }
  return response;
}

Status RankService::Take(const std::string& job, const v1::RankReport& proto) {
  GK_ASSIGN_OR_RETURN(ranks::Report report,
                      At(fmt::format("the report of rank {}", proto.rank()), FromProto(proto)));
  // What is under way comes often, and is worth a file only beside something else.
  const bool save_now = report.moment != ranks::Moment::kUnderWay && recorder_.exports_always();
  GK_RETURN_IF_ERROR(board_.Add(job, std::move(report)));
  if (save_now) WarnIfFailed(job, SaveReports(job));
  return OkStatus();
}

Status RankService::SaveReports(const std::string& job) {
  const std::scoped_lock lock(saving_mutex_);
  for (const auto& [serial, report] : board_.Unsaved(job)) {
    const std::string stem = DumpStem(job, fmt::format("rank_{}", report->rank), NewRequestId());
    GK_RETURN_IF_ERROR(
        dumps_->Write({.file = stem + std::string(kReportSuffix)}, StoreReport({job, serial, *report}))
            .status());
    board_.MarkSaved(job, serial);
  }
  return OkStatus();
}

void RankService::WarnIfFailed(const std::string& job, const Status& saved) {
  if (saved.ok()) return;
  metrics_.DumpFailed();
  log_.warn("job {}: could not save its records: {}", Cite(job), Message(saved));
}

}  // namespace graphkiln
