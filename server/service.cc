#include "server/service.h"

#include <future>
#include <set>

#include <spdlog/logger.h>

#include "core/base/build_digest.h"
#include "core/base/text.h"
#include "core/kernels/pipeline.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln {
namespace {

void ToProto(const FlightRecord& record, v1::Record& proto) {
  proto.set_module(record.module);
  proto.set_name(record.name);
  proto.set_caller(record.caller);
  proto.set_request_id(record.request_id);
  proto.set_steps(record.steps);
  proto.set_path(AsUtf8(record.path));
}

RecordKey VisibleTo(const Caller& caller, const v1::RecordFilter& filter) {
  return {filter.module(), filter.name(), caller.is_operator ? std::nullopt : std::optional(caller.name)};
}

std::unique_ptr<DiskCache> OpenDiskCache(const ServiceOptions& options, spdlog::logger& log) {
  if (options.cache_dir.empty()) return nullptr;
  const StatusOr<std::string> build = BuildDigest();
  if (build.ok()) return std::make_unique<DiskCache>(options.cache_dir, options.cache_max_bytes, *build);
  log.error("there is no disk cache, since the program's own file is needed to tell builds apart: {}",
            Message(build.status()));
  return nullptr;
}

}  // namespace

Status CallContext::CheckWanted() const {
  // A client that gives up at its deadline cancels the call a moment before ours has passed.
  constexpr std::chrono::milliseconds kClockSlack(50);
  const auto now = std::chrono::system_clock::now();
  if (!stop.stop_requested() && now < deadline) return OkStatus();
  return now + kClockSlack >= deadline ? absl::DeadlineExceededError("the deadline passed")
                                       : absl::CancelledError("the caller cancelled the request");
}

Service::Service(const ServiceOptions& options, std::shared_ptr<spdlog::logger> log,
                 std::unique_ptr<SharedStore> store)
    : max_nodes_(options.max_nodes),
      record_max_bytes_(options.record_max_bytes),
      log_(std::move(log)),
      dumps_(options.dump_dir.empty() ? nullptr
                                      : std::make_unique<DumpDirectory>(
                                            options.dump_dir, options.dump_max_bytes, evictions_.listener())),
      recorder_(options.record_mode.value_or(RecordMode::kAlways), options.record_max_bytes, dumps_.get(),
                evictions_.listener()),
      disk_cache_(OpenDiskCache(options, *log_)),
      store_(std::move(store)),
      admission_(options.admission, options.dump_dir.empty() ? options.cache_dir : options.dump_dir,
                 dumps_.get(), store_.get(), options.toolchain, *log_),
      cache_(options.memory_cache_max_bytes, disk_cache_.get(), store_.get()),
      kernels_(options.toolchain, options.kernel_cache_max_bytes,
               std::bind_front(&Metrics::KernelAsked, &metrics_), store_.get()),
      ranks_(options.jobs, recorder_, dumps_.get(), evictions_.listener(), metrics_, *log_),
      traces_(options.no_uploads_from, cache_, kernels_.compilers(), recorder_, metrics_, *log_) {
  for (const std::filesystem::path& path : {options.dump_dir, options.cache_dir}) {
    const Status usable = path.empty() ? OkStatus() : AtFile(path, PrivateDirectory::CheckWritable(path));
    if (!usable.ok()) log_->warn("nothing is saved until this is mended: {}", Message(usable));
  }
  constexpr std::string_view kOpen =
      "keeps its mode, since it holds other files or is not ours; other users can see the names in it";
  if (dumps_ && dumps_->is_open_to_others()) log_->warn("the dump directory {}", kOpen);
  if (disk_cache_ && disk_cache_->is_open_to_others()) log_->warn("the cache directory {}", kOpen);
  if (store_) {
    StoreKeeper::Hooks hooks{.name_purge = std::bind_front(&TraceService::NotePurge, &traces_),
                             .empty_caches = std::bind_front(&Service::EmptyCaches, this)};
    store_keeper_ = std::make_unique<StoreKeeper>(*store_, options.cache_dir, std::move(hooks), *log_);
    admission_.quarantine().PublishVerdicts();
  }
}

StatusOr<std::string> Service::Compile(std::string_view request) {
  const auto promise = std::make_shared<std::promise<StatusOr<CompileAnswer>>>();
  const std::shared_ptr<CompileCall> call = Begin(
      request, {}, [promise](StatusOr<CompileAnswer> answer) { promise->set_value(std::move(answer)); });
  if (!call->AnswerFromMemory()) call->Compile();
  GK_ASSIGN_OR_RETURN(const CompileAnswer answer, promise->get_future().get());
  return answer.head + answer.rest->result;
}

v1::ListPassesResponse Service::ListPasses() {
  v1::ListPassesResponse response;
  for (const Pass& pass : AllPasses()) {
    auto& entry = *response.add_passes();
    entry.set_name(std::string(pass.name));
    entry.set_summary(std::string(pass.summary));
    for (const Rewrite& rewrite : RewritesOf(pass)) {
      auto& listed = *entry.add_rewrites();
      listed.set_name(std::string(rewrite.name));
      listed.set_pattern(std::string(rewrite.pattern));
      listed.set_changes_rounding((rewrite.flags & kRounds) != 0);
      listed.set_first_opset(rewrite.since);
    }
  }
  for (const Pass* pass : kernels::KernelPipeline().passes) {
    auto& entry = *response.add_kernel_passes();
    entry.set_name(std::string(pass->name));
    entry.set_summary(std::string(pass->summary));
  }
  for (const Pipeline& pipeline : AllPipelines()) {
    auto& entry = *response.add_pipelines();
    entry.set_name(std::string(pipeline.name));
    entry.set_summary(std::string(pipeline.summary));
    entry.set_fixed_point(pipeline.to_fixed_point);
    for (const Pass* pass : pipeline.passes) entry.add_passes(std::string(pass->name));
  }
  return response;
}

StatusOr<v1::ListRecordsResponse> Service::ListRecords(const v1::ListRecordsRequest& request,
                                                       const Caller& caller) const {
  v1::ListRecordsResponse response;
  size_t text_bytes = 0;  // Records share their text in memory, and an answer does not.
  for (const FlightRecord& record : recorder_.Find(VisibleTo(caller, request.filter()))) {
    v1::Record& entry = *response.add_records();
    ToProto(record, entry);
    if (!request.include_text()) continue;
    text_bytes += record.text->size();
    if (text_bytes > record_max_bytes_) {
      return absl::ResourceExhaustedError(fmt::format(
          "the orders are over the limit of {} bytes; ask for one module or name", record_max_bytes_));
    }
    entry.set_text(*record.text);
  }
  return response;
}

StatusOr<v1::ExportRecordsResponse> Service::ExportRecords(const v1::ExportRecordsRequest& request,
                                                           const Caller& caller) {
  const auto records = recorder_.Export(VisibleTo(caller, request.filter()));
  if (absl::IsUnavailable(records.status())) metrics_.DumpFailed();
  GK_RETURN_IF_ERROR(records.status());
  std::set<JobId> jobs = {{request.filter().module(), caller.name}};
  for (const FlightRecord& record : *records) jobs.insert({record.module, record.caller});
  for (const JobId& job : jobs) {
    if (const Status saved = ranks_.SaveReports(job); !saved.ok())
      return absl::UnavailableError(saved.message());
  }
  v1::ExportRecordsResponse response;
  for (const FlightRecord& record : *records) ToProto(record, *response.add_records());
  return response;
}

StatusOr<v1::PurgeCacheResponse> Service::PurgeCache(const Caller& caller) {
  if (!caller.is_operator)
    return absl::PermissionDeniedError("purging the cache needs an operator's credential");
  if (!store_keeper_) traces_.NotePurge(NewRequestId());
  GK_ASSIGN_OR_RETURN(const Purged purged, store_keeper_ ? store_keeper_->Purge() : EmptyCaches());
  log_->warn("the cache was purged by the operator {}", Cite(caller.name));
  v1::PurgeCacheResponse response;
  response.set_memory_entries(purged.memory_entries);
  response.set_disk_entries(purged.disk_entries);
  response.set_disk_bytes(purged.disk_bytes);
  response.set_store_entries(purged.store_entries);
  return response;
}

// Kernels go first, since results are made of them.
StatusOr<Purged> Service::EmptyCaches() {
  admission_.quarantine().Clear();
  kernels_.Clear();
  return cache_.Purge();
}

void Service::FlushRecords() {
  if (!recorder_.exports_always()) return;
  if (const Status status = recorder_.ExportUnwritten(); !status.ok())
    log_->warn("could not save the flight records: {}", Message(status));
}

std::vector<Reading> Service::ReadLevels() const {
  std::vector<Reading> readings = {
      {"graphkiln_memory_cache_size_bytes", "Size of the cached results in memory.", cache_.bytes()},
      {"graphkiln_disk_cache_size_bytes", "Size of the cached results on disk.",
       disk_cache_ ? disk_cache_->bytes() : 0},
      {"graphkiln_memory_cache_evictions_total", "Results that left memory for want of room.",
       cache_.evictions()},
      {"graphkiln_disk_cache_evictions_total", "Results that left the disk for want of room.",
       disk_cache_ ? disk_cache_->evictions() : 0},
      {"graphkiln_records", "Flight records held in memory.", recorder_.size()},
      {"graphkiln_records_size_bytes", "Memory that flight records take.", recorder_.bytes()},
      {"graphkiln_dumps_total", "Files written to the dump directory.", dumps_ ? dumps_->files_written() : 0},
      {"graphkiln_dump_directory_size_bytes", "Size of the files in the dump directory.",
       dumps_ ? dumps_->bytes() : 0},
  };
  std::ranges::move(ranks_.ReadLevels(), std::back_inserter(readings));
  std::ranges::move(StoreKeeper::Read(store_keeper_.get()), std::back_inserter(readings));
  std::ranges::move(admission_.Read(), std::back_inserter(readings));
  return readings;
}

CacheShare Service::CacheShareOf(const std::string& caller) const {
  return {cache_.bytes_of(caller), disk_cache_ ? disk_cache_->bytes_of(caller) : 0};
}

}  // namespace graphkiln
