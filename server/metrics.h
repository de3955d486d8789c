// What Prometheus sees. Every metric exists from the start, and no label comes from a request's text.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "core/passes/pass_manager.h"
#include "core/ranks/verdict.h"
#include "graphkiln/v1/traces.pb.h"
#include "server/parts/kernel_cache.h"
#include "server/parts/result_cache.h"
#include "server/parts/shares.h"

namespace prometheus {
class Counter;
class Histogram;
class Registry;
}  // namespace prometheus

namespace graphkiln {

// "ok", "invalid_argument" and so on.
std::string StatusLabel(absl::StatusCode code);

// A metric that is read when Prometheus asks. It is a counter if its name ends in "_total".
struct Reading {
  Reading(std::string_view name, std::string_view help, auto value)
      : name(name), help(help), value(static_cast<double>(value)) {}

  std::string name;
  std::string help;
  double value;
  std::map<std::string, std::string> labels;  // Readings of one name differ in these.
};

// Thread-safe.
class Metrics {
 public:
  Metrics();

  // In Prometheus's text format: all that has been counted here, and the readings.
  std::string Page(const std::vector<Reading>& readings) const;

  void PassRan(const PassRun& run, std::chrono::microseconds duration) const;
  void FixedPointMissed(std::string_view pipeline) const;
  void PlanMade(std::chrono::nanoseconds duration) const;
  void GraphCompiled(size_t nodes_before, size_t nodes_after) const;
  void RequestEnded(absl::StatusCode code) const;
  void RequestServed(size_t bytes, std::chrono::microseconds duration) const;
  void RequestWaited(std::chrono::nanoseconds duration) const;
  void CallDenied(absl::StatusCode code) const;
  void DumpFailed() const;
  void CacheAnswered(const ResultCache::Delivery& delivery) const;
  void GraphStarted(v1::ReportStartRequest::Result result, double seconds_saved) const;
  void KernelAsked(KernelOutcome outcome) const;
  void FusionFellBack() const;
  void VerdictGiven(ranks::Finding finding) const;
  void FaultFound(ranks::Finding finding) const;
  void CheckLeftUndecided() const;
  void JobEvicted(Eviction::Kind kind, bool is_early) const;

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  std::map<std::pair<std::string_view, std::string_view>, prometheus::Histogram*> pass_durations_;
  std::map<std::string_view, prometheus::Counter*> fixed_point_limits_;
  std::map<absl::StatusCode, prometheus::Counter*> requests_;
  prometheus::Histogram* plan_duration_;
  prometheus::Histogram* request_duration_;
  prometheus::Histogram* request_size_;
  prometheus::Histogram* nodes_before_;
  prometheus::Histogram* nodes_after_;
  prometheus::Histogram* queue_wait_;
  std::map<absl::StatusCode, prometheus::Counter*> denied_calls_;
  prometheus::Counter* dump_failures_;
  std::map<CacheSource, prometheus::Counter*> cache_requests_;
  std::map<MissReason, prometheus::Counter*> cache_misses_;
  prometheus::Counter* disk_hits_;
  prometheus::Counter* disk_failures_;
  std::map<v1::ReportStartRequest::Result, prometheus::Counter*> graph_starts_;
  prometheus::Counter* seconds_saved_;
  std::map<KernelOutcome, prometheus::Counter*> kernels_;
  prometheus::Counter* fusion_fallbacks_;
  std::map<ranks::Finding, prometheus::Counter*> rank_verdicts_;
  std::map<ranks::Finding, prometheus::Counter*> rank_faults_;
  prometheus::Counter* undecided_checks_;
  std::map<std::pair<Eviction::Kind, bool>, prometheus::Counter*> job_evictions_;
};

}  // namespace graphkiln
