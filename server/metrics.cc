#include "server/metrics.h"

#include <absl/strings/ascii.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "core/base/build_name.h"
#include "core/kernels/pipeline.h"

namespace graphkiln {
namespace {

using absl::StatusCode;
using Buckets = prometheus::Histogram::BucketBoundaries;

// A quantile cannot exceed the last bound, so each histogram's is past its default limit: here, the timeout
// of clients.
Buckets SecondsBuckets() {
  return {1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05,
          0.1,  0.25,   0.5,  1,    2.5,    5,    10,   30,     60,   180,  600};
}

double Seconds(std::chrono::nanoseconds duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

std::string StatusLabel(StatusCode code) { return absl::AsciiStrToLower(absl::StatusCodeToString(code)); }

Metrics::Metrics() : registry_(std::make_shared<prometheus::Registry>()) {
  const auto family = [&](auto builder, const std::string& name, const std::string& help) -> auto& {
    return builder.Name("graphkiln_" + name).Help(help).Register(*registry_);
  };
  using prometheus::BuildCounter;
  using prometheus::BuildGauge;
  using prometheus::BuildHistogram;

  auto& passes = family(BuildHistogram(), "pass_duration_seconds", "Time of one run of one pass.");
  auto& limits =
      family(BuildCounter(), "fixed_point_limit_total", "Compiles whose passes reached the limit of rounds.");
  const auto add_pipeline = [&](std::string_view pipeline, const std::vector<const Pass*>& members) {
    fixed_point_limits_[pipeline] = &limits.Add({{"pipeline", std::string(pipeline)}});
    for (const Pass* pass : members) {
      pass_durations_[{pipeline, pass->name}] = &passes.Add(
          {{"pipeline", std::string(pipeline)}, {"pass", std::string(pass->name)}}, SecondsBuckets());
    }
  };
  for (const Pipeline& pipeline : AllPipelines()) add_pipeline(pipeline.name, pipeline.passes);
  add_pipeline(kCustomPipeline, EveryPass());
  add_pipeline(kernels::KernelPipeline().name, kernels::KernelPipeline().passes);
  plan_duration_ = &family(BuildHistogram(), "plan_duration_seconds", "Time of making and checking one plan.")
                        .Add({}, SecondsBuckets());

  auto& requests = family(BuildCounter(), "requests_total", "Compile requests, by how they ended.");
  for (const StatusCode code :
       {StatusCode::kOk, StatusCode::kInvalidArgument, StatusCode::kFailedPrecondition,
        StatusCode::kResourceExhausted, StatusCode::kDeadlineExceeded, StatusCode::kUnavailable,
        StatusCode::kCancelled, StatusCode::kUnauthenticated, StatusCode::kUnimplemented,
        StatusCode::kInternal}) {
    requests_[code] = &requests.Add({{"status", StatusLabel(code)}});
  }
  request_duration_ = &family(BuildHistogram(), "request_duration_seconds",
                              "Time of one compile, without its wait in the queue.")
                           .Add({}, SecondsBuckets());
  request_size_ = &family(BuildHistogram(), "request_size_bytes", "Size of one compile request.")
                       .Add({}, Buckets{1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9});

  auto& nodes = family(BuildHistogram(), "graph_nodes", "Nodes of one graph, before and after its passes.");
  const Buckets node_buckets = {10, 30, 100, 300, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6};
  nodes_before_ = &nodes.Add({{"stage", "before"}}, node_buckets);
  nodes_after_ = &nodes.Add({{"stage", "after"}}, node_buckets);
  queue_wait_ = &family(BuildHistogram(), "queue_wait_seconds", "Time that one request waited for a thread.")
                     .Add({}, SecondsBuckets());
  auto& denied =
      family(BuildCounter(), "denied_calls_total", "Calls of any method that lacked a credential.");
  for (const StatusCode code : {StatusCode::kUnauthenticated, StatusCode::kPermissionDenied})
    denied_calls_[code] = &denied.Add({{"status", StatusLabel(code)}});
  family(BuildGauge(), "build_info", "Always 1, with the server's version as a label.")
      .Add({{"version", GRAPHKILN_VERSION}})
      .Set(1);
  family(BuildGauge(), "program_info", "Always 1, with the build that each answer names as a label.")
      .Add({{"build", BuildName()}})
      .Set(1);
  dump_failures_ =
      &family(BuildCounter(), "dump_failures_total", "Records and other dumps that could not be kept.")
           .Add({});

  auto& cache = family(BuildCounter(), "cache_requests_total",
                       "Valid compile requests, by where their result came from.");
  for (const CacheSource source : {CacheSource::kHit, CacheSource::kMiss, CacheSource::kMerged})
    cache_requests_[source] = &cache.Add({{"result", std::string(NameOf(source))}});
  auto& misses = family(BuildCounter(), "cache_misses_total", "Misses of the result cache, by their reason.");
  for (size_t i = 1; i < kMissReasonNames.size(); ++i)
    cache_misses_[static_cast<MissReason>(i)] =
        &misses.Add({{"reason", std::string(kMissReasonNames.at(i))}});
  disk_hits_ =
      &family(BuildCounter(), "disk_cache_hits_total", "Cache hits that were read from disk.").Add({});
  disk_failures_ =
      &family(BuildCounter(), "disk_cache_write_failures_total", "Results that could not be stored on disk.")
           .Add({});

  using Start = v1::ReportStartRequest;
  auto& starts =
      family(BuildCounter(), "trace_lookups_total", "Jobs' graphs, by where their trace came from.");
  for (const auto& [result, name] :
       {std::pair(Start::RESULT_LOCAL_HIT, "local_hit"), std::pair(Start::RESULT_SERVER_HIT, "server_hit"),
        std::pair(Start::RESULT_MISS, "miss"), std::pair(Start::RESULT_UNSTORED, "unstored")})
    graph_starts_[result] = &starts.Add({{"result", name}});
  seconds_saved_ = &family(BuildCounter(), "trace_saved_seconds_total",
                           "Time that stored traces saved jobs, as they report it.")
                        .Add({});

  auto& kernels =
      family(BuildCounter(), "kernels_total", "Distinct kernels of each graph, by where they came from.");
  for (const auto& [outcome, name] :
       {std::pair(KernelOutcome::kCached, "cached"), std::pair(KernelOutcome::kCompiled, "compiled"),
        std::pair(KernelOutcome::kFailed, "failed")})
    kernels_[outcome] = &kernels.Add({{"result", name}});
  fusion_fallbacks_ =
      &family(BuildCounter(), "fusion_fallbacks_total", "Compiles that left ops unfused after a fault.")
           .Add({});

  auto& verdicts = family(BuildCounter(), "rank_verdicts_total", "Answers to ranks, by their finding.");
  auto& faults = family(BuildCounter(), "rank_faults_total", "Jobs whose collectives cannot complete.");
  for (size_t i = 0; i < ranks::kFindingCount; ++i) {
    const auto finding = static_cast<ranks::Finding>(i);
    const prometheus::Labels labels = {{"finding", std::string(NameOf(finding))}};
    rank_verdicts_[finding] = &verdicts.Add(labels);
    if (IsFault(finding)) rank_faults_[finding] = &faults.Add(labels);
  }
  undecided_checks_ = &family(BuildCounter(), "undecided_rank_checks_total",
                              "Times that a job's ranks stopped waiting without a verdict.")
                           .Add({});
  auto& evictions = family(BuildCounter(), "job_evictions_total",
                           "Rank reports, flight records and dumps that went for want of room.");
  for (const auto& [kind, name] :
       {std::pair(Eviction::Kind::kReport, "report"), std::pair(Eviction::Kind::kRecord, "record"),
        std::pair(Eviction::Kind::kDump, "dump")}) {
    job_evictions_[{kind, true}] = &evictions.Add({{"kind", name}, {"timing", "early"}});
    job_evictions_[{kind, false}] = &evictions.Add({{"kind", name}, {"timing", "routine"}});
  }
}

std::string Metrics::Page(const std::vector<Reading>& readings) const {
  using prometheus::MetricType;
  std::vector<prometheus::MetricFamily> families = registry_->Collect();
  for (const auto& [name, help, value, labels] : readings) {
    auto family = std::ranges::find(families, name, &prometheus::MetricFamily::name);
    if (family == families.end()) {
      const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
      family = families.insert(family, {.name = name, .help = help, .type = type});
    }
    family->metric.push_back({.counter = {value}, .gauge = {value}});
    for (const auto& [label, text] : labels) family->metric.back().label.push_back({label, text});
  }
  return prometheus::TextSerializer().Serialize(families);
}

void Metrics::PassRan(const PassRun& run, std::chrono::microseconds duration) const {
  pass_durations_.at({run.pipeline, run.pass->name})->Observe(Seconds(duration));
}

void Metrics::PlanMade(std::chrono::nanoseconds duration) const {
  plan_duration_->Observe(Seconds(duration));
}

void Metrics::FixedPointMissed(std::string_view pipeline) const {
  fixed_point_limits_.at(pipeline)->Increment();
}

void Metrics::GraphCompiled(size_t nodes_before, size_t nodes_after) const {
  nodes_before_->Observe(static_cast<double>(nodes_before));
  nodes_after_->Observe(static_cast<double>(nodes_after));
}

void Metrics::RequestEnded(StatusCode code) const {
  requests_.at(requests_.contains(code) ? code : StatusCode::kInternal)->Increment();
}

void Metrics::RequestServed(size_t bytes, std::chrono::microseconds duration) const {
  request_size_->Observe(static_cast<double>(bytes));
  request_duration_->Observe(Seconds(duration));
}

void Metrics::RequestWaited(std::chrono::nanoseconds duration) const {
  queue_wait_->Observe(Seconds(duration));
}

void Metrics::CallDenied(StatusCode code) const { denied_calls_.at(code)->Increment(); }

void Metrics::DumpFailed() const { dump_failures_->Increment(); }

void Metrics::CacheAnswered(const ResultCache::Delivery& delivery) const {
  cache_requests_.at(delivery.source)->Increment();
  if (delivery.source == CacheSource::kMiss) cache_misses_.at(delivery.reason)->Increment();
  if (delivery.from_disk) disk_hits_->Increment();
  if (!delivery.stored.ok()) disk_failures_->Increment();
}

void Metrics::GraphStarted(v1::ReportStartRequest::Result result, double seconds_saved) const {
  graph_starts_.at(result)->Increment();
  seconds_saved_->Increment(seconds_saved);
}

void Metrics::KernelAsked(KernelOutcome outcome) const { kernels_.at(outcome)->Increment(); }

void Metrics::FusionFellBack() const { fusion_fallbacks_->Increment(); }

void Metrics::VerdictGiven(ranks::Finding finding) const { rank_verdicts_.at(finding)->Increment(); }

void Metrics::FaultFound(ranks::Finding finding) const { rank_faults_.at(finding)->Increment(); }

void Metrics::CheckLeftUndecided() const { undecided_checks_->Increment(); }

void Metrics::JobEvicted(Eviction::Kind kind, bool is_early) const {
  job_evictions_.at({kind, is_early})->Increment();
}

}  // namespace graphkiln
