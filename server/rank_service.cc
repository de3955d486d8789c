#include "server/rank_service.h"

#include <absl/strings/str_replace.h>
#include <spdlog/logger.h>

#include "server/unknown_fields.h"

namespace graphkiln {
namespace {

// Well below the time for which proxies let a call be silent.
constexpr std::chrono::milliseconds kLongestHold = std::chrono::minutes(1);
constexpr std::chrono::milliseconds kHoldTick(50);
constexpr std::string_view kNoReport = "cannot be judged yet: the server holds no report of this job";

std::string InOneLine(std::string_view message) {
  return absl::StrReplaceAll(std::string(message), {{"\n ", ";"}});
}

Awaited AwaitedBy(std::optional<ranks::Rank> rank, uint32_t cleared, const JobBoard::Standing& standing) {
  return {rank, standing.own_serial.value_or(standing.last_serial), cleared};
}

v1::CheckRanksResponse AskForList() {
  v1::CheckRanksResponse response;
  response.mutable_verdict()->set_message("cannot be judged yet: the report needs its list of collectives");
  response.set_report_is_missing(true);
  return response;
}

void AnswerAll(const std::vector<WaitingRoom::Call>& calls) {
  for (const WaitingRoom::Call& call : calls) call.answer();
}

}  // namespace

RankService::RankService(JobLimits limits, FlightRecorder& recorder, DumpDirectory* dumps,
                         OnEviction on_eviction, const Metrics& metrics, spdlog::logger& log)
    : longest_hold_(std::min(kLongestHold, std::chrono::milliseconds(limits.expiry) / 2)),
      reader_(limits.max_bytes),
      board_(limits, std::move(on_eviction)),
      recorder_(recorder),
      dumps_(dumps),
      metrics_(metrics),
      log_(log),
      room_(limits.max_held_calls) {
  if (dumps != nullptr) saver_.emplace(board_, *dumps);
  timekeeper_ = std::jthread(std::bind_front(&RankService::KeepTime, this));
  for (std::jthread& judge : judges_) {
    judge = std::jthread([this](const std::stop_token& stop) {
      while (const std::optional<JobId> job = board_.AwaitDue(stop)) Judge(*job, JobBoard::Pace::kAny);
    });
  }
}

void RankService::Check(std::string_view request, Call call) {
  const StatusOr<Question> question = Take(request, call.caller);
  if (absl::IsNotFound(question.status())) return call.respond(AskForList());
  if (!question.ok()) return call.respond(question.status());
  Judge(question->job, JobBoard::Pace::kAtOnce);
  if (question->hold.count() == 0 || !Hold(*question, call)) call.respond(Answer(*question));
}

StatusOr<RankService::Question> RankService::Take(std::string_view request, const Caller& caller) {
  v1::CheckRanksRequest fields;
  const std::optional<Pieces> pieces =
      ParseExcept({request}, v1::CheckRanksRequest::kReportFieldNumber, fields);
  if (!pieces) return Invalid("the request is not a CheckRanksRequest");
  GK_RETURN_IF_ERROR(RefuseUnknownFields({fields.SerializeAsString()}, *v1::CheckRanksRequest::descriptor(),
                                         caller.user_agent));
  if (fields.job().empty() || fields.job().size() > ranks::kMaxTextBytes)
    return Invalid("a job needs an id of 1 to {} bytes", ranks::kMaxTextBytes);
  Question question{.job = {fields.job(), caller.name},
                    .until_cleared = fields.hold().until_cleared(),
                    .hold = std::min(std::chrono::milliseconds(fields.hold().milliseconds()), longest_hold_)};
  if (fields.has_waiting_rank()) question.rank = fields.waiting_rank();
  question.is_waiting = fields.has_waiting_rank() || (!pieces->empty() && question.hold.count() > 0);
  if (pieces->empty()) return question;

  const auto find_list = [&](const std::string& digest) { return board_.FindProgram(question.job, digest); };
  const auto check = [&](std::string_view part) {
    return RefuseUnknownFields({part}, *v1::RankReport::descriptor(), caller.user_agent);
  };
  GK_ASSIGN_OR_RETURN(ranks::Report report, reader_.Read(*pieces, find_list, check));
  question.rank = report.rank;
  // What is under way comes often, and is worth a file only beside something else.
  const bool save_now = report.moment != ranks::Moment::kUnderWay && recorder_.exports_always();
  GK_RETURN_IF_ERROR(board_.Add(question.job, std::move(report)));
  if (save_now) WarnIfFailed(question.job, SaveReports(question.job));
  return question;
}

// False if the call is to be answered now.
bool RankService::Hold(const Question& question, Call& call) {
  using std::chrono::milliseconds;
  const auto left = std::chrono::floor<milliseconds>(call.deadline - std::chrono::system_clock::now());
  const milliseconds hold = std::min(question.hold, left - std::max(left / 10, 4 * kHoldTick));
  const std::scoped_lock lock(room_mutex_);
  const JobBoard::Standing standing = board_.Look(question.job, question.rank);
  const Awaited awaited = AwaitedBy(question.rank, question.until_cleared, standing);
  const bool is_hopeless = question.rank && !standing.own_serial;
  if (hold.count() <= 0 || is_hopeless || awaited.IsMetBy(standing.ruling.get()) || !holds_calls_ ||
      !room_.HasRoomFor(question.job.caller))
    return false;
  const auto now = WaitingRoom::Clock::now();
  if (room_.jobs() == 0) room_is_in_use_.notify_one();
  if (question.is_waiting) room_.NoteWait(question.job, awaited, standing.ruling, now);
  room_.Hold(call.ticket,
             {question.job, awaited, now + hold,
              [this, question, respond = std::move(call.respond)] { respond(Answer(question)); }});
  return true;
}

v1::CheckRanksResponse RankService::Answer(const Question& question) {
  v1::CheckRanksResponse response;
  std::unique_lock lock(room_mutex_);
  const JobBoard::Standing standing = board_.Look(question.job, question.rank);
  const auto now = WaitingRoom::Clock::now();
  if (question.is_waiting) {
    if (room_.jobs() == 0) room_is_in_use_.notify_one();
    room_.NoteWait(question.job, AwaitedBy(question.rank, question.until_cleared, standing), standing.ruling,
                   now);
  }
  response.set_rank_is_waiting(room_.HasWaitingRank(question.job, now));
  lock.unlock();

  const Ruling* ruling = standing.ruling.get();
  const bool is_fault = ruling != nullptr && ruling->is_fault();
  if (is_fault || (ruling != nullptr && ruling->serial == standing.last_serial)) {
    ToProto(ruling->verdict, question.rank, *response.mutable_verdict());
  } else {
    response.mutable_verdict()->set_message(std::string(
        standing.last_serial == 0 ? kNoReport
                                  : "cannot be judged yet: the latest reports are waiting their turn"));
  }
  metrics_.VerdictGiven(static_cast<ranks::Finding>(response.verdict().finding()));
  if (is_fault) {
    if (exports() && WarnIfFailed(question.job, SaveReports(question.job)))
      response.set_records_directory(AsUtf8(dumps_->PathOf({})));
  } else if (!standing.own_serial) {
    response.set_report_is_missing(question.is_waiting);
  } else if (ruling != nullptr && *standing.own_serial <= ruling->serial) {
    response.set_cleared(ruling->by_rank.at(*question.rank).cleared);
  }
  return response;
}

void RankService::Judge(const JobId& job, JobBoard::Pace pace) {
  const auto ruling = board_.Judge(job, pace, std::bind_front(&RankService::NoteFault, this, std::cref(job)));
  if (!ruling) return;
  std::unique_lock lock(room_mutex_);
  const std::vector<WaitingRoom::Call> met = room_.TakeMet(job, ruling, WaitingRoom::Clock::now());
  lock.unlock();
  AnswerAll(met);
}

// Before any rank hears of it.
void RankService::NoteFault(const JobId& job, const Ruling& ruling) {
  metrics_.FaultFound(ruling.verdict.finding);
  log_.error("job {}: {}", Cite(job.name), InOneLine(ruling.verdict.message));
  if (!exports()) return;
  Status saved = SaveReports(job);
  saved.Update(recorder_.Export({.module = job.name, .caller = job.caller}).status());
  WarnIfFailed(job, saved);
}

void RankService::KeepTime(const std::stop_token& stop) {
  std::unique_lock lock(room_mutex_);
  while (room_is_in_use_.wait(lock, stop, [&] { return room_.jobs() > 0; }) && !stop.stop_requested()) {
    room_is_in_use_.wait_for(lock, stop, kHoldTick, [] { return false; });
    const auto now = WaitingRoom::Clock::now();
    // First, since the ranks of the calls that are due still wait.
    const std::vector<WaitingRoom::Undecided> undecided = room_.TakeUndecided(now);
    const std::vector<WaitingRoom::Call> due = room_.TakeDue(now);
    lock.unlock();
    AnswerAll(due);
    for (const auto& [job, ruling, waited] : undecided) {
      metrics_.CheckLeftUndecided();
      log_.warn("job {}: its ranks stopped waiting after {} s without a verdict: {}", Cite(job.name),
                std::chrono::round<std::chrono::seconds>(waited).count(),
                InOneLine(ruling ? std::string_view(ruling->verdict.message) : kNoReport));
    }
    lock.lock();
  }
}

void RankService::Release(WaitingRoom::Ticket ticket) {
  std::unique_lock lock(room_mutex_);
  const std::vector<WaitingRoom::Call> calls = room_.Take(ticket);
  lock.unlock();
  AnswerAll(calls);
}

void RankService::StopHolding() {
  std::unique_lock lock(room_mutex_);
  holds_calls_ = false;
  const std::vector<WaitingRoom::Call> calls = room_.TakeDue(WaitingRoom::Clock::time_point::max());
  lock.unlock();
  AnswerAll(calls);
}

std::vector<Reading> RankService::ReadLevels() const {
  const std::scoped_lock lock(room_mutex_);
  return {
      {"graphkiln_jobs", "Jobs whose rank reports are held.", board_.job_count()},
      {"graphkiln_jobs_size_bytes", "Memory that rank reports take.", board_.bytes()},
      {"graphkiln_held_rank_calls", "Calls that are held open for a verdict.", room_.calls()},
      {"graphkiln_rank_judging_seconds_total", "CPU time spent judging jobs.",
       std::chrono::duration<double>(board_.judging_time()).count()},
  };
}

// True for success.
bool RankService::WarnIfFailed(const JobId& job, const Status& saved) {
  if (saved.ok()) return true;
  metrics_.DumpFailed();
  log_.warn("job {}: could not save its records: {}", Cite(job.name), Message(saved));
  return false;
}

}  // namespace graphkiln
