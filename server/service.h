// What graphkiln.v1.Compiler does, apart from gRPC: compiling, and the log, metrics and records around it.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <spdlog/fwd.h>

#include "graphkiln/v1/compiler.pb.h"
#include "server/admission.h"
#include "server/caller.h"
#include "server/eviction_log.h"
#include "server/known_graphs.h"
#include "server/metrics.h"
#include "server/parts/flight_recorder.h"
#include "server/parts/kernel_cache.h"
#include "server/parts/result_cache.h"
#include "server/parts/work_in_progress.h"
#include "server/rank_service.h"
#include "server/store_keeper.h"
#include "server/trace_service.h"

namespace graphkiln {

inline constexpr size_t kMaxThreads = 1024;

struct ServiceOptions {
  std::filesystem::path dump_dir;  // Empty for none.
  size_t dump_max_bytes = size_t{1} << 30U;
  // kAlways unless it is given. Without a dump directory, records stay in memory.
  std::optional<RecordMode> record_mode;
  size_t record_max_bytes = size_t{64} << 20U;
  // With 0 and no cache_dir, requests are not merged either.
  size_t memory_cache_max_bytes = size_t{256} << 20U;
  std::filesystem::path cache_dir;  // Empty for none.
  size_t cache_max_bytes = size_t{4} << 30U;
  std::vector<std::string> no_uploads_from;  // Callers.
  size_t max_nodes = 2'000'000;
  AdmissionOptions admission;
  JobLimits jobs;
  kernels::Toolchain toolchain;
  size_t kernel_cache_max_bytes = size_t{64} << 20U;
};

struct CallContext {
  std::string request_id = NewRequestId();
  Caller caller;
  std::stop_token stop;  // Set when the caller cancels, or the deadline passes.
  std::chrono::system_clock::time_point deadline = std::chrono::system_clock::time_point::max();
  Spread spread = [](size_t count, const std::function<void(size_t)>& work) {
    for (size_t i = 0; i < count; ++i) work(i);
  };

  // CANCELLED or DEADLINE_EXCEEDED, once the caller has stopped waiting.
  Status CheckWanted() const;
};

// A serialised CompileResponse is `head` and then the result's bytes, which all that get that result share.
struct CompileAnswer {
  std::string head;
  std::shared_ptr<const CachedResult> rest;
};

// One request, on its way through ever slower steps. Each may be taken on another thread, and the first that
// gives true is the last.
class CompileCall {
 public:
  virtual ~CompileCall() = default;

  // Comes first. It waits for nothing, and reads no graph.
  virtual bool AnswerFromMemory() = 0;
  // May be left out, and is of no use unless `may_be_stored`. It waits for no compile.
  virtual bool AnswerFromStorage() = 0;
  virtual void Compile() = 0;

  virtual bool may_be_stored() const = 0;
};

struct CacheShare {
  size_t memory_bytes = 0;
  size_t disk_bytes = 0;
};

// Thread-safe.
class Service {
 public:
  Service(const ServiceOptions& options, std::shared_ptr<spdlog::logger> log,
          std::unique_ptr<SharedStore> store = nullptr);

  // Takes a serialised CompileRequest, which outlives the call's steps. One that is merged into another gets
  // its answer after its last step, on that one's thread.
  using Respond = std::function<void(StatusOr<CompileAnswer>)>;
  std::shared_ptr<CompileCall> Begin(std::string_view request, CallContext context, Respond respond);
  // Takes all the steps, and waits for the serialised CompileResponse.
  StatusOr<std::string> Compile(std::string_view request);

  RankService& ranks() { return ranks_; }
  TraceService& traces() { return traces_; }

  static v1::ListPassesResponse ListPasses();
  StatusOr<v1::ListRecordsResponse> ListRecords(const v1::ListRecordsRequest& request,
                                                const Caller& caller) const;
  StatusOr<v1::ExportRecordsResponse> ExportRecords(const v1::ExportRecordsRequest& request,
                                                    const Caller& caller);
  StatusOr<v1::PurgeCacheResponse> PurgeCache(const Caller& caller);

  // For the end of the run: writes the records that were due on disk, and could not be written then.
  void FlushRecords();

  const Metrics& metrics() const { return metrics_; }
  // How full the caches, the recorder and the job board are.
  std::vector<Reading> ReadLevels() const;
  CacheShare CacheShareOf(const std::string& caller) const;
  Quarantine& quarantine() { return admission_.quarantine(); }
  spdlog::logger& log() const { return *log_; }
  const WorkInProgress& work_in_progress() const { return work_; }
  const DumpDirectory* dumps() const { return dumps_.get(); }  // Null if there is none.

 private:
  class Call;

  StatusOr<Purged> EmptyCaches();

  const size_t max_nodes_;
  const size_t record_max_bytes_;
  std::shared_ptr<spdlog::logger> log_;
  Metrics metrics_;
  EvictionLog evictions_{metrics_, *log_};
  WorkInProgress work_{2 * kMaxThreads};
  std::unique_ptr<DumpDirectory> dumps_;
  FlightRecorder recorder_;
  KnownGraphs known_graphs_;
  std::unique_ptr<DiskCache> disk_cache_;
  std::unique_ptr<SharedStore> store_;  // Null if there is none.
  Admission admission_;
  ResultCache cache_;
  KernelCache kernels_;
  RankService ranks_;
  TraceService traces_;
  std::unique_ptr<StoreKeeper> store_keeper_;  // Last, since its thread uses the others.
};

}  // namespace graphkiln
