// Who holds how much of a store that all jobs use, and who gives way when it is full.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace graphkiln {

// Each caller has names of its own, so none can reach another's job.
struct JobId {
  std::string name;
  std::string caller;

  auto operator<=>(const JobId&) const = default;
};

// Something that went for want of room.
struct Eviction {
  enum class Kind : uint8_t { kReport, kRecord, kDump };

  Kind kind;
  bool is_early;  // It may well have been needed still.
  const JobId& owner;
  const JobId& cause;
};

// A store calls it under its lock.
using OnEviction = std::function<void(const Eviction&)>;

// The eviction of a record or a file is early for so long after it was made.
inline constexpr std::chrono::hours kFreshFor(1);

// Callers have equal shares. A job's is an equal share of its caller's, but at least a quarter, or the many
// jobs that have ended would leave a new one nothing. Not thread-safe.
class Shares {
 public:
  using Clock = std::chrono::file_clock;

  // A job that is new here counts as used now. With 0 it is forgotten.
  void Set(const JobId& id, size_t bytes);
  void Touch(const JobId& id, Clock::time_point time = Clock::now());

  // The first of: a job that has been unused for a week; `adder`, if it is over its share; another job that
  // is; the quietest job. A caller that is over its share pays for its own jobs. Someone must hold something.
  JobId NextToGiveWay(const JobId& adder) const;

  size_t bytes() const { return bytes_; }

 private:
  struct Job {
    size_t bytes = 0;
    Clock::time_point last_use;
  };

  struct Holder {
    size_t bytes = 0;
    std::map<std::string, Job> jobs;
    std::set<std::pair<size_t, std::string_view>> by_size;
    std::set<std::pair<Clock::time_point, std::string_view>> by_use;
  };

  std::map<std::string, Holder> callers_;
  size_t bytes_ = 0;
};

}  // namespace graphkiln
