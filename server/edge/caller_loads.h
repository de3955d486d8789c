// Each named caller's part of the load, as metrics.
#pragma once

#include <chrono>
#include <map>
#include <mutex>

#include "server/parts/thread_pool.h"
#include "server/service.h"

namespace graphkiln {

// The first callers to come get series of their own. The others, and those without a name, share the one
// whose label is empty. Thread-safe.
class CallerLoads {
 public:
  static constexpr size_t kMostCallers = 100;

  void NoteRequest(const std::string& caller);
  void NoteRefusal(const std::string& caller);
  void NoteCompile(const std::string& caller, std::chrono::nanoseconds time);

  std::vector<Reading> Read(const ThreadPool& pool, const Service& service) const;

 private:
  struct Counts {
    size_t requests = 0;
    size_t refusals = 0;
    std::chrono::duration<double> time{};
  };

  Counts& CountsOf(const std::string& caller);

  mutable std::mutex mutex_;
  std::map<std::string, Counts> counts_ = {{"", Counts()}};  // Guarded by mutex_.
};

}  // namespace graphkiln
