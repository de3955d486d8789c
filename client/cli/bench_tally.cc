#include "client/cli/bench_tally.h"

#include <algorithm>
#include <cmath>

#include "core/formats/fields.h"
#include "graphkiln/v1/compiler.pb.h"
#include "server/metrics.h"

namespace graphkiln::cli {
namespace {

int64_t Microseconds(std::chrono::nanoseconds time) {
  return std::chrono::ceil<std::chrono::microseconds>(time).count();
}

double Rounded(double value) { return std::round(value * 1000) / 1000; }

Json Percentiles(std::vector<int64_t>& values) {
  Json json = Json::object();
  if (values.empty()) return json;
  std::ranges::sort(values);
  for (const size_t percent : {50, 95, 99})
    json[fmt::format("p{}", percent)] = values[values.size() * percent / 100];
  json["max"] = values.back();
  return json;
}

}  // namespace

void BenchTally::AddCompile(size_t graph, const StatusOr<std::string>& response,
                            std::chrono::nanoseconds latency) {
  v1::CompileResponse fields;
  const std::optional<Pieces> result =
      response.ok() ? ParseExcept({*response}, v1::CompileResponse::kResultFieldNumber, fields)
                    : std::nullopt;
  const bool has_result = result && result->size() == 1 && v1::CacheResult_IsValid(fields.cache());
  const size_t hash = has_result ? std::hash<std::string_view>()(result->front()) : 0;
  const std::string status = StatusLabel(response.status().code());

  const std::scoped_lock lock(mutex_);
  ++calls_;
  ++statuses_[status];
  if (!response.ok()) {
    first_errors_.try_emplace(status, Message(response.status()));
    return;
  }
  latencies_us_.push_back(Microseconds(latency));
  if (has_result) ++cache_[NameOf(static_cast<CacheSource>(fields.cache()))];
  if (!has_result || result_hashes_.try_emplace(graph, hash).first->second != hash) ++different_results_;
}

void BenchTally::AddHealthCheck(std::chrono::nanoseconds latency) {
  const std::scoped_lock lock(mutex_);
  health_latencies_us_.push_back(Microseconds(latency));
}

void BenchTally::AddRetry() {
  const std::scoped_lock lock(mutex_);
  ++retries_;
}

Json BenchTally::Report(std::chrono::duration<double> elapsed, double cpu_seconds) {
  const auto per_second = [&](size_t count) { return Rounded(static_cast<double>(count) / elapsed.count()); };
  return {{"seconds", Rounded(elapsed.count())},
          {"calls", calls_},
          {"calls_per_second", per_second(calls_)},
          {"ok_per_second", per_second(latencies_us_.size())},
          {"statuses", statuses_},
          {"first_errors", first_errors_},
          {"retries", retries_},
          {"cache", cache_},
          {"different_results", different_results_},
          {"latency_microseconds", Percentiles(latencies_us_)},
          {"health_latency_microseconds", Percentiles(health_latencies_us_)},
          {"generator_cpu_seconds", Rounded(cpu_seconds)}};
}

}  // namespace graphkiln::cli
