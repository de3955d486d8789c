#include "server/report_saver.h"

#include "core/formats/stored.h"

namespace graphkiln {

Status ReportSaver::SaveNew(const JobId& job) {
  while (board_.NextUnsaved(job)) {
    const std::scoped_lock lock(mutex_);
    if (const std::optional<JobBoard::Posted> next = board_.NextUnsaved(job)) {
      GK_RETURN_IF_ERROR(Save(job, *next));
      board_.MarkSaved(job, next->serial);
    }
  }
  return OkStatus();
}

Status ReportSaver::Save(const JobId& job, const JobBoard::Posted& posted) {
  constexpr size_t kLongestInlineList = 4096;
  const ranks::Report& report = *posted.report;
  const StoredReport stored{job.name, posted.serial, report, job.caller};
  const std::string stem = DumpStem(job.name, fmt::format("rank_{}", report.rank), NewRequestId());
  const auto name = [&](std::string_view suffix) {
    return DumpName{.file = stem + std::string(suffix), .owner = job};
  };
  if (report.program->encoding().size() <= kLongestInlineList)
    return dumps_.Write(name(kReportSuffix), StoreReport(stored)).status();
  // In this order, retention deletes a report before its list.
  GK_RETURN_IF_ERROR(dumps_.Write(name(kReportSuffix), StoreReportWithoutList(stored)).status());
  return dumps_.Write(name(kListSuffix), StoreCollectiveList(*report.program), report.program->digest())
      .status();
}

}  // namespace graphkiln
