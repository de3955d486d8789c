#include "server/edge/library_logs.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <spdlog/logger.h>

#include "core/base/text.h"

namespace graphkiln {

void TakeOverLibraryLogs(std::shared_ptr<spdlog::logger> log) {
  // Never freed, since gRPC's threads may log while the process exits.
  static spdlog::logger& destination = **new std::shared_ptr(std::move(log));
  gpr_set_log_function(
      [](gpr_log_func_args* event) { destination.warn("gRPC: {}", Escape(event->message)); });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        destination.warn("Protobuf: {}", Escape(message));
      });
}

}  // namespace graphkiln
