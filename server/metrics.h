// What Prometheus sees. Every series exists from the start, and no label comes from a caller's text.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "core/passes/pass_manager.h"
#include "core/ranks/verdict.h"
#include "server/result_cache.h"

namespace prometheus {
class Counter;
class Gauge;
class Histogram;
class Registry;
}  // namespace prometheus

namespace graphkiln {

// "ok", "invalid_argument" and so on.
std::string StatusLabel(absl::StatusCode code);

// Thread-safe.
class Metrics {
 public:
  Metrics();

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

  void PassRan(const PassRun& run, std::chrono::microseconds duration) const;
  void FixedPointMissed(std::string_view pipeline) const;
  void GraphCompiled(size_t nodes_before, size_t nodes_after) const;
  void RequestEnded(absl::StatusCode code) const;
  void RequestServed(size_t bytes, std::chrono::microseconds duration) const;
  void QueueDepthIs(size_t depth) const;
  void DumpFailed() const;
  void CacheAnswered(CacheSource source, size_t cache_bytes) const;
  void JobsHeld(size_t count, size_t bytes) const;
  void FaultFound(ranks::Finding finding) const;

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  std::map<std::pair<std::string_view, std::string_view>, prometheus::Histogram*> pass_durations_;
  std::map<std::string_view, prometheus::Counter*> fixed_point_limits_;
  std::map<absl::StatusCode, prometheus::Counter*> requests_;
  prometheus::Histogram* request_duration_;
  prometheus::Histogram* request_size_;
  prometheus::Histogram* nodes_before_;
  prometheus::Histogram* nodes_after_;
  prometheus::Gauge* queue_depth_;
  prometheus::Counter* dump_failures_;
  std::map<CacheSource, prometheus::Counter*> cache_requests_;
  prometheus::Gauge* cache_size_;
  prometheus::Gauge* jobs_;
  prometheus::Gauge* jobs_size_;
  std::map<ranks::Finding, prometheus::Counter*> rank_faults_;
};

}  // namespace graphkiln
