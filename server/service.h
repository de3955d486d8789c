// What graphkiln.v1.Compiler does, apart from gRPC: compiling, and the log, metrics and records around it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <spdlog/fwd.h>

#include "graphkiln/v1/compiler.pb.h"
#include "server/flight_recorder.h"
#include "server/metrics.h"
#include "server/rank_service.h"
#include "server/result_cache.h"

namespace graphkiln {

struct ServiceOptions {
  std::filesystem::path dump_dir;  // Empty for none.
  size_t dump_max_bytes = size_t{1} << 30U;
  // By default kAlways with a dump directory. Without one, records stay in memory.
  std::optional<RecordMode> record_mode;
  size_t record_max_bytes = size_t{64} << 20U;
  size_t memory_cache_max_bytes = size_t{256} << 20U;  // With 0, requests are not merged either.
  JobLimits jobs;
};

// Thread-safe.
class Service {
 public:
  Service(const ServiceOptions& options, std::shared_ptr<spdlog::logger> log);

  // A serialised CompileRequest in, a serialised CompileResponse out. A request that is merged into another
  // gets its answer after this has returned, on that one's thread.
  using Respond = std::function<void(StatusOr<std::string>)>;
  void Compile(std::string_view request, Respond respond);
  // The same, and waits for the answer.
  StatusOr<std::string> Compile(std::string_view request);
  // Accounts for a compile that was turned away before it began.
  void NoteRefusal(const Status& status);

  StatusOr<v1::CheckRanksResponse> CheckRanks(const v1::CheckRanksRequest& request) {
    return ranks_.Check(request);
  }

  static v1::ListPassesResponse ListPasses();
  v1::ListRecordsResponse ListRecords(const v1::ListRecordsRequest& request) const;
  StatusOr<v1::ExportRecordsResponse> ExportRecords(const v1::ExportRecordsRequest& request);

  const Metrics& metrics() const { return metrics_; }

 private:
  class Call;

  std::shared_ptr<spdlog::logger> log_;
  Metrics metrics_;
  std::unique_ptr<DumpDirectory> dumps_;
  FlightRecorder recorder_;
  ResultCache cache_;
  RankService ranks_;
};

}  // namespace graphkiln
