#include "server/edge/library_logs.h"

#include <google/protobuf/stubs/common.h>
#include <grpcpp/version_info.h>
#include <spdlog/logger.h>

#include "core/base/text.h"

// Each library once had a log of its own, and now writes to Abseil's.
#define GK_PROTOBUF_USES_ABSEIL_LOG (GOOGLE_PROTOBUF_VERSION >= 4022000)
#define GK_GRPC_USES_ABSEIL_LOG (GRPC_CPP_VERSION_MINOR >= 65)

#if GK_PROTOBUF_USES_ABSEIL_LOG
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>
#else
#include <google/protobuf/stubs/logging.h>
#endif
#if !GK_GRPC_USES_ABSEIL_LOG
#include <grpc/support/log.h>
#endif

namespace graphkiln {

void TakeOverLibraryLogs(std::shared_ptr<spdlog::logger> log) {
  // Never freed, since gRPC's threads may log while the process exits.
  static spdlog::logger& destination = **new std::shared_ptr(std::move(log));
#if GK_PROTOBUF_USES_ABSEIL_LOG
  struct Sink : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      destination.warn("{}: {}", entry.source_basename(), Escape(entry.text_message()));
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  absl::AddLogSink(new Sink);
#else
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        destination.warn("Protobuf: {}", Escape(message));
      });
#endif
#if !GK_GRPC_USES_ABSEIL_LOG
  gpr_set_log_function(
      [](gpr_log_func_args* event) { destination.warn("gRPC: {}", Escape(event->message)); });
#endif
}

}  // namespace graphkiln
