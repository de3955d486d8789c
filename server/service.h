// What graphkiln.v1.Compiler does, apart from gRPC: compiling, and the log, metrics and records around it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <spdlog/fwd.h>

#include "graphkiln/v1/compiler.pb.h"
#include "server/flight_recorder.h"
#include "server/metrics.h"

namespace graphkiln {

struct ServiceOptions {
  std::filesystem::path dump_dir;  // Empty for none.
  size_t dump_max_bytes = size_t{1} << 30U;
  // By default kAlways with a dump directory. Without one, records stay in memory.
  std::optional<RecordMode> record_mode;
  size_t record_max_bytes = size_t{64} << 20U;
};

// Thread-safe.
class Service {
 public:
  Service(const ServiceOptions& options, std::shared_ptr<spdlog::logger> log);

  // A serialised CompileRequest in, a serialised CompileResponse out.
  StatusOr<std::string> Compile(std::string_view request);
  // Accounts for a compile that was turned away before it began.
  void NoteRefusal(const Status& status);

  static v1::ListPassesResponse ListPasses();
  v1::ListRecordsResponse ListRecords(const v1::ListRecordsRequest& request) const;
  StatusOr<v1::ExportRecordsResponse> ExportRecords(const v1::ExportRecordsRequest& request);

  const Metrics& metrics() const { return metrics_; }

 private:
  class Job;

  std::shared_ptr<spdlog::logger> log_;
  Metrics metrics_;
  std::unique_ptr<DumpDirectory> dumps_;
  FlightRecorder recorder_;
};

}  // namespace graphkiln
