#include "server/admission.h"

#include <absl/time/time.h>
#include <spdlog/logger.h>

#include "core/formats/stored.h"

namespace graphkiln {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20U;
constexpr size_t kMostKnownNeeds = 4096;

std::string AtStep(const std::string& key, Admission::Step step) {
  return key + (step == Admission::Step::kRead ? "_read" : "_compile");
}

std::string WhereToReplay(const CrashRecord& record) {
  return record.reproducer.empty() ? "no reproducer could be saved"
                                   : "its reproducer is " + record.reproducer + ", among that server's dumps";
}

}  // namespace

Admission::Admission(const AdmissionOptions& options, const std::filesystem::path& directory,
                     DumpDirectory* dumps, SharedStore* store, kernels::Toolchain toolchain,
                     spdlog::logger& log)
    : dumps_(dumps),
      trial_{std::move(toolchain), options.memory_bytes},
      budget_(options.memory_bytes),
      spare_(options.spare_bytes),
      quarantine_(options.quarantines ? directory : "", options.quarantines ? store : nullptr),
      needs_(kMostKnownNeeds) {
  size_t suspects = 0;
  for (const CrashRecord& record : quarantine_.Records()) {
    if (record.was_alone) log.error("a request crashed the server and is refused; {}", WhereToReplay(record));
    suspects += record.was_alone ? 0 : 1;
  }
  if (suspects > 0) log.warn("requests that were in flight at a crash, and will run alone: {}", suspects);
}

Status Admission::CheckKnown(const RequestKeys& keys, Step step) {
  if (!is_on()) return OkStatus();
  if (const std::optional<CrashRecord> crash = quarantine_.FindRefusal(AtStep(keys.family, step)))
    return RefuseForCrash(*crash);
  const size_t need = KnownNeed(keys);
  return need > budget_.largest() ? RefuseForMemory(need) : OkStatus();
}

Status Admission::Run(const Work& work, MemoryLease& lease, const std::stop_token& stop,
                      spdlog::logger& log) {
  if (!is_on()) return work.run(stop);
  GK_RETURN_IF_ERROR(CheckKnown(work.keys, work.step));
  CrashRecord record{.work = AtStep(work.keys.request, work.step),
                     .family = AtStep(work.keys.family, work.step)};
  const std::optional<CrashRecord> crash = quarantine_.Find(record.work, record.family, stop);
  if (!crash) return RunWithinLease(work, record, lease, stop, log);
  if (crash->was_alone && !crash->is_hearsay) return RefuseForCrash(*crash);
  if (!work.may_wait) return absl::UnavailableError("it has to run alone");

  log.warn("it runs alone, since it was in flight at a crash");
  ++lone_runs_;
  work.give_back();
  GK_RETURN_IF_ERROR(At("waiting to run alone", lease.WaitFor(budget_.bytes(), stop)));
  record.was_alone = true;
  record.time = CrashRecord::Now();
  record.reproducer = SaveReproducer(work.request, log);  // Now, since a kill leaves no time for it.
  if (crash->was_alone && CrashesElsewhere(work, record, stop)) {
    log.error("it crashed a process of its own, and is refused; {}", WhereToReplay(record));
    quarantine_.Convict(record);
    lease.Shrink();
    return RefuseForCrash(record);
  }
  // A run that is stopped before it starts must not clear the request.
  const Status status =
      stop.stop_requested() ? CheckStop(stop) : RunWithinLease(work, record, lease, stop, log);
  if (!record.reproducer.empty()) std::remove(dumps_->PathOf({.file = record.reproducer}).c_str());
  lease.Shrink();
  return status;
}

bool Admission::CrashesElsewhere(const Work& work, const CrashRecord& record, const std::stop_token& stop) {
  // A kill for want of memory may take a whole container.
  const Quarantine::Note note(quarantine_, record, /*is_shared=*/false);
  return CrashesOnTrial(work.request, trial_, stop);
}

Status Admission::RunWithinLease(const Work& work, const CrashRecord& record, MemoryLease& lease,
                                 const std::stop_token& stop, spdlog::logger& log) {
  const size_t largest = budget_.largest();
  size_t need = std::min(std::max({work.likely_bytes, KnownNeed(work.keys), kMebibyte}), largest);
  while (need <= largest) {
    if (!lease.TryGrow(need)) {
      if (work.step == Step::kRead) {
        const Status read = RunOnSpareMemory(work, record, stop);
        if (!absl::IsUnavailable(read) || !work.may_wait) return read;
      }
      work.give_back();
      GK_RETURN_IF_ERROR(At("waiting for memory", lease.WaitFor(need, stop)));
    }
    const Status status = [&] {
      const Quarantine::Note note(quarantine_, record);
      return lease.Meter(stop, work.run);
    }();
    if (!lease.is_outgrown()) return status;

    // By doubling, all the work that is lost comes to no more than the last run's.
    need = lease.peak() > largest ? lease.peak() : std::min(2 * lease.peak(), largest);
    work.give_back();
    lease.Release();
    if (need <= largest) {
      ++restarts_;
      log.warn("it outgrew the memory that was free, and will start again with {} MiB", need / kMebibyte);
    }
    const std::scoped_lock lock(mutex_);
    needs_.Put(work.keys.request, need, 1);
  }
  return RefuseForMemory(need);
}

// So a hit in storage waits neither for compiles' memory nor for one that runs alone.
Status Admission::RunOnSpareMemory(const Work& work, const CrashRecord& record, const std::stop_token& stop) {
  Status lacking = absl::UnavailableError("it has to wait for memory");
  MemoryLease lease(spare_, work.request.size());
  if (!lease.TryGrow(std::max(work.likely_bytes, kMebibyte))) return lacking;
  const Quarantine::Note note(quarantine_, record);
  const Status status = lease.Meter(stop, work.run);
  work.give_back();
  return lease.is_outgrown() ? lacking : status;
}

// Its name has no module in it, since any caller who sends the same request is told.
std::string Admission::SaveReproducer(std::string_view request, spdlog::logger& log) {
  if (dumps_ == nullptr) return "";
  const std::string file = DumpStem("graphkiln", "crash", NewRequestId()) + std::string(kReplaySuffix);
  const Status written = dumps_->Write({.file = file}, StoreRequest(request)).status();
  if (!written.ok()) log.warn("could not save the reproducer: {}", Message(written));
  return written.ok() ? file : "";
}

size_t Admission::KnownNeed(const RequestKeys& keys) {
  const std::scoped_lock lock(mutex_);
  const size_t* need = needs_.Find(keys.request);
  return need != nullptr ? *need : 0;
}

Status Admission::RefuseForMemory(size_t bytes) {
  ++memory_refusals_;
  return absl::ResourceExhaustedError(
      fmt::format("the request needs at least {} MiB of memory, and the server has {} MiB for one compile; "
                  "split the graph, or raise the server's --max-memory-bytes",
                  (bytes + kMebibyte - 1) / kMebibyte, budget_.largest() / kMebibyte));
}

Status Admission::RefuseForCrash(const CrashRecord& record) {
  ++crash_refusals_;
  const absl::Time expiry = absl::FromUnixSeconds(record.expiry().time_since_epoch().count());
  return absl::FailedPreconditionError(fmt::format(
      "this request crashed a server that ran nothing else, and is refused until {}; {}",
      absl::FormatTime("%Y-%m-%d %H:%M UTC", expiry, absl::UTCTimeZone()), WhereToReplay(record)));
}

std::vector<Reading> Admission::Read() const {
  const MemoryLoad load = budget_.load();
  const std::vector<CrashRecord> records = quarantine_.Records();
  const size_t refused = std::ranges::count(records, true, &CrashRecord::was_alone);
  return {
      {"graphkiln_compile_memory_max_bytes", "Memory for all compiles.", budget_.bytes()},
      {"graphkiln_compile_memory_leased_bytes", "Memory that compiles have leased.", load.leased_bytes},
      {"graphkiln_compile_memory_waiting", "Compiles that wait for memory.", load.waiting},
      {"graphkiln_compile_memory_refusals_total", "Requests that could never fit.", memory_refusals_.load()},
      {"graphkiln_compile_memory_restarts_total", "Compiles that outgrew the free memory and started again.",
       restarts_.load()},
      {"graphkiln_suspect_requests", "Requests that were in flight at a crash here, and have not run since.",
       records.size() - refused},
      {"graphkiln_quarantined_requests", "Requests that crashed this server alone in the last day.", refused},
      {"graphkiln_lone_runs_total", "Times that a suspect request ran alone.", lone_runs_.load()},
      {"graphkiln_quarantine_refusals_total", "Requests that were refused for a crash on any replica.",
       crash_refusals_.load()},
  };
}

}  // namespace graphkiln
