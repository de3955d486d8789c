// What the calls FindTrace, StoreTrace and ReportStart do. A trace is a job's word and not our own result, so
// it goes back only to the caller who stored it.
#pragma once

#include <mutex>

#include <spdlog/fwd.h>

#include "graphkiln/v1/traces.pb.h"
#include "server/caller.h"
#include "server/metrics.h"
#include "server/parts/flight_recorder.h"

namespace graphkiln {

// Thread-safe.
class TraceService {
 public:
  // All that it is given by reference outlives it.
  TraceService(std::vector<std::string> no_uploads_from, ResultCache& cache, CompilerIdentities& compilers,
               FlightRecorder& recorder, const Metrics& metrics, spdlog::logger& log)
      : no_uploads_from_(std::move(no_uploads_from)),
        cache_(cache),
        compilers_(compilers),
        recorder_(recorder),
        metrics_(metrics),
        log_(log) {}

  StatusOr<v1::FindTraceResponse> Find(const v1::FindTraceRequest& request, const Caller& caller);
  StatusOr<v1::StoreTraceResponse> Store(const v1::StoreTraceRequest& request, const Caller& caller);
  StatusOr<v1::ReportStartResponse> Report(const v1::ReportStartRequest& request, const Caller& caller);

  // Jobs then drop the traces that they hold themselves, unless they know that name already.
  void NotePurge(std::string name);

 private:
  static constexpr size_t kBytesForKeys = size_t{1} << 20U;

  StatusOr<std::string> MakerFor(std::string_view kernel_target);
  std::string_view RefusalFor(const Caller& caller);

  const std::vector<std::string> no_uploads_from_;
  ResultCache& cache_;
  CompilerIdentities& compilers_;
  FlightRecorder& recorder_;
  const Metrics& metrics_;
  spdlog::logger& log_;
  std::once_flag lack_of_callers_;
  std::mutex mutex_;  // Guards all below.
  std::string purge_;
  Lru<std::string> latest_keys_{kBytesForKeys};  // By caller and graph.
};

}  // namespace graphkiln
