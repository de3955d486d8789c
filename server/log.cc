#include "server/log.h"

#include <unistd.h>

#include <absl/time/time.h>
#include <nlohmann/json.hpp>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "server/line_writer.h"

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

class NonBlockingSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  size_t dropped() const { return writer_.dropped(); }

 private:
  void sink_it_(const spdlog::details::log_msg& event) override {
    spdlog::memory_buf_t lines;
    if (unreported_ > 0) {
      const std::string notice = fmt::format("{} lines of this log were dropped here", unreported_);
      formatter_->format({"", spdlog::level::warn, notice}, lines);
    }
    formatter_->format(event, lines);
    unreported_ = writer_.Write({lines.data(), lines.size()}) ? 0 : unreported_ + 1;
  }

  void flush_() override { writer_.Flush(); }

  LineWriter writer_{STDERR_FILENO};
  size_t unreported_ = 0;
};

std::shared_ptr<spdlog::logger> LogTo(spdlog::sink_ptr sink, const std::string& level, LogFormat format) {
  auto log = std::make_shared<spdlog::logger>("", std::move(sink));
  log->set_formatter(std::make_unique<LineFormatter>(format));
  log->set_level(spdlog::level::from_str(level));
  return log;
}

}  // namespace

std::shared_ptr<spdlog::logger> MakeLog(const std::string& level, LogFormat format) {
  return LogTo(std::make_shared<spdlog::sinks::stderr_sink_mt>(), level, format);
}

std::shared_ptr<spdlog::logger> MakeNonBlockingLog(const std::string& level, LogFormat format) {
  return LogTo(std::make_shared<NonBlockingSink>(), level, format);
}

size_t DroppedLines(const spdlog::logger& log) {
  size_t lines = 0;
  for (const spdlog::sink_ptr& sink : log.sinks()) {
    if (const auto* dropping = dynamic_cast<const NonBlockingSink*>(sink.get())) lines += dropping->dropped();
  }
  return lines;
}

}  // namespace graphkiln
