#include "client/cli/target.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace graphkiln::cli {
namespace {

class LocalBackend : public client::Backend {
 public:
  explicit LocalBackend(const Target& target)
      // Without a dump directory, nobody could ever read a record.
      : service_({.dump_dir = target.dump_dir,
                  .record_mode = target.dump_dir.empty() ? RecordMode::kOff : RecordMode::kAlways,
                  .memory_cache_max_bytes = 0},
                 MakeLog(target.verbose ? "info" : "off")) {}

  StatusOr<std::string> Compile(const std::string& request) override { return service_.Compile(request); }

 private:
  Service service_;
};

}  // namespace

client::Connection Connect(const Target& target) {
  return client::Connection(target.server, std::chrono::seconds(target.timeout_seconds));
}

StatusOr<std::unique_ptr<client::Backend>> OpenBackend(const Target& target) {
  if (target.server.empty()) return std::make_unique<LocalBackend>(target);
  if (!target.dump_dir.empty())
    return Invalid("--dump-dir is for compiling without a server; give it to `graphkiln serve`");
  return std::make_unique<client::Connection>(Connect(target));
}

std::shared_ptr<spdlog::logger> MakeLog(const std::string& level) {
  auto log = std::make_shared<spdlog::logger>("graphkiln", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  log->set_pattern("%Y-%m-%dT%H:%M:%S.%fZ %l %v", spdlog::pattern_time_type::utc);
  log->set_level(spdlog::level::from_str(level));
  return log;
}

}  // namespace graphkiln::cli
