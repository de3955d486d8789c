#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <utility>

#include <spdlog/logger.h>

#include "server/metrics.h"

namespace graphkiln {

// Logs calls that are turned away, at most one a second for each status: a flood must not fill the log's disk
// too. Thread-safe.
class RefusalLog {
 public:
  // `log` outlives it.
  explicit RefusalLog(spdlog::logger& log) : log_(log) {}

  void Note(const std::string& request_id, const std::string& peer, const Status& status) {
    const auto now = std::chrono::steady_clock::now();
    const std::scoped_lock lock(mutex_);
    Kind& kind = kinds_[status.code()];
    if (now < kind.silent_until) {
      ++kind.left_out;
      return;
    }
    kind.silent_until = now + std::chrono::seconds(1);
    const size_t left_out = std::exchange(kind.left_out, 0);
    log_.clone(request_id)
        ->warn("{} for {}: {}{}", StatusLabel(status.code()), peer, Message(status),
               left_out > 0 ? fmt::format(" (and {} more since the last such line)", left_out) : "");
  }

 private:
  struct Kind {
    std::chrono::steady_clock::time_point silent_until;
    size_t left_out = 0;
  };

  spdlog::logger& log_;
  std::mutex mutex_;
  std::map<absl::StatusCode, Kind> kinds_;  // Guarded by mutex_.
};

}  // namespace graphkiln
