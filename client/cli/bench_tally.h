// What the load generator has seen, and its report.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "client/cli/output.h"
#include "core/base/status.h"

namespace graphkiln::cli {

// Thread-safe, but for Report.
class BenchTally {
 public:
  // Answers for one `graph` must have the same result.
  void AddCompile(size_t graph, const StatusOr<std::string>& response, std::chrono::nanoseconds latency);
  void AddHealthCheck(std::chrono::nanoseconds latency);
  void AddRetry();

  size_t different_results() const { return different_results_; }
  Json Report(std::chrono::duration<double> elapsed, double cpu_seconds);

 private:
  std::mutex mutex_;  // Guards all below.
  size_t calls_ = 0;
  size_t retries_ = 0;
  size_t different_results_ = 0;
  std::map<std::string, size_t> statuses_;
  std::map<std::string, std::string> first_errors_;  // By status.
  std::map<std::string_view, size_t> cache_;
  std::map<size_t, size_t> result_hashes_;  // By graph.
  std::vector<int64_t> latencies_us_;       // Of the calls that succeeded.
  std::vector<int64_t> health_latencies_us_;
};

}  // namespace graphkiln::cli
