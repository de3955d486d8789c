#include "server/log.h"

#include <absl/time/time.h>
#include <nlohmann/json.hpp>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace graphkiln {
namespace {

class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& event, spdlog::memory_buf_t& line) override {
    const auto view = [](spdlog::string_view_t text) { return std::string_view(text.data(), text.size()); };
    const std::string time =
        absl::FormatTime("%Y-%m-%d%ET%H:%M:%E6SZ", absl::FromChrono(event.time), absl::UTCTimeZone());
    const std::string_view level = view(spdlog::level::to_string_view(event.level));
    const std::string_view request_id = view(event.logger_name);
    const auto out = std::back_inserter(line);
    if (format_ == LogFormat::kJson) {
      nlohmann::ordered_json json = {{"time", time}, {"level", level}, {"message", view(event.payload)}};
      if (!request_id.empty()) json["request_id"] = request_id;
      fmt::format_to(out, "{}\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    } else if (request_id.empty()) {
      fmt::format_to(out, "{} {} {}\n", time, level, event.payload);
    } else {
      fmt::format_to(out, "{} {} [{}] {}\n", time, level, request_id, event.payload);
    }
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<LineFormatter>(format_); }

 private:
  LogFormat format_;
};

}  // namespace

std::shared_ptr<spdlog::logger> MakeLog(const std::string& level, LogFormat format) {
  auto log = std::make_shared<spdlog::logger>("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  log->set_formatter(std::make_unique<LineFormatter>(format));
  log->set_level(spdlog::level::from_str(level));
  return log;
}

}  // namespace graphkiln
