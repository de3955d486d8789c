#include "server/edge/caller_loads.h"

#include "core/base/text.h"

namespace graphkiln {

CallerLoads::Counts& CallerLoads::CountsOf(const std::string& caller) {
  return counts_[counts_.size() <= kMostCallers || counts_.contains(caller) ? caller : ""];
}

void CallerLoads::NoteRequest(const std::string& caller) {
  const std::scoped_lock lock(mutex_);
  ++CountsOf(caller).requests;
}

void CallerLoads::NoteRefusal(const std::string& caller) {
  const std::scoped_lock lock(mutex_);
  ++CountsOf(caller).refusals;
}

void CallerLoads::NoteCompile(const std::string& caller, std::chrono::nanoseconds time) {
  const std::scoped_lock lock(mutex_);
  CountsOf(caller).time += time;
}

std::vector<Reading> CallerLoads::Read(const ThreadPool& pool, const Service& service) const {
  std::unique_lock lock(mutex_);
  const std::map<std::string, Counts> all = counts_;
  lock.unlock();
  std::vector<Reading> readings;
  for (const auto& [caller, counts] : all) {
    const CallerLoad load = pool.load_of(caller);
    const CacheShare share = service.CacheShareOf(caller);
    const std::vector<Reading> own = {
        {"graphkiln_caller_requests_total", "Compile requests, by caller.", counts.requests},
        {"graphkiln_caller_refusals_total", "Those that found no room in a queue.", counts.refusals},
        {"graphkiln_caller_thread_seconds_total", "Time that they held a compile thread.",
         counts.time.count()},
        {"graphkiln_caller_busy_threads", "Threads that are at work for the caller.", load.busy},
        {"graphkiln_caller_queue_depth", "The caller's requests that wait for a thread.", load.queued},
        {"graphkiln_caller_memory_cache_size_bytes", "The caller's results in memory.", share.memory_bytes},
        {"graphkiln_caller_disk_cache_size_bytes", "The caller's results on disk.", share.disk_bytes},
    };
    for (const Reading& reading : own) readings.emplace_back(reading).labels = {{"caller", AsUtf8(caller)}};
  }
  return readings;
}

}  // namespace graphkiln
