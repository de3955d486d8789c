#pragma once

#include <chrono>
#include <map>
#include <mutex>

#include <spdlog/fwd.h>

#include "server/metrics.h"
#include "server/parts/shares.h"

namespace graphkiln {

// Counts the reports, records and dumps that go for want of room, and says whose they were: at most once in
// ten seconds for each kind. Thread-safe.
class EvictionLog {
 public:
  // Both outlive it.
  EvictionLog(const Metrics& metrics, spdlog::logger& log) : metrics_(metrics), log_(log) {}

  OnEviction listener() { return std::bind_front(&EvictionLog::Note, this); }

 private:
  struct Line {
    std::chrono::steady_clock::time_point silent_until;
    size_t left_out = 0;
  };

  void Note(const Eviction& eviction);

  const Metrics& metrics_;
  spdlog::logger& log_;
  std::mutex mutex_;
  std::map<std::pair<Eviction::Kind, bool>, Line> lines_;  // Guarded by mutex_.
};

}  // namespace graphkiln
