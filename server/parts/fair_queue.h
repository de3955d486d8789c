// Decides which requests may wait for a thread, and which is next.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "core/base/status.h"

namespace graphkiln {

struct QueueLimits {
  size_t requests = 1024;
  size_t bytes = size_t{1} << 30U;
};

struct Task {
  std::string caller;  // Empty without authentication.
  std::string job;
  size_t bytes = 0;
  std::function<void()> run;
};

// Up to this size, a request does not wait behind its job's larger ones.
inline constexpr size_t kSmallRequestBytes = size_t{2} << 20U;

// Self-clocked fair queueing by bytes: callers get equal shares of the threads, and a caller's jobs equal
// shares of that. A job may hold twice the room that is still free, and a named caller four times, so a
// newcomer finds some. Not thread-safe.
class FairQueue {
 public:
  explicit FairQueue(QueueLimits limits) : limits_(limits) {}

  size_t size() const { return total_.requests; }
  size_t bytes() const { return total_.bytes; }
  size_t size_of(const std::string& caller) const {
    const auto found = callers_.find(caller);
    return found != callers_.end() ? found->second.requests : 0;
  }

  // RESOURCE_EXHAUSTED if there is no room. An empty queue takes any size, which could otherwise never run.
  Status Push(Task task);
  // The queue is not empty.
  Task Pop();

  // The size of the small request that is next, if there is one.
  std::optional<size_t> NextSmallBytes() const;
  Task PopSmall() { return PopFrom(small_); }

 private:
  struct Held {
    size_t requests = 0;
    size_t bytes = 0;
  };
  struct Caller : Held {
    size_t flows = 0;
  };
  struct Flow : Held {
    uint64_t last_turn = 0;
  };
  using FlowKey = std::tuple<std::string, std::string, bool>;  // Caller, job, and whether it is small.
  using Line = std::multimap<uint64_t, Task>;                  // By turn.

  static FlowKey FlowOf(const Task& task) {
    return {task.caller, task.job, task.bytes <= kSmallRequestBytes};
  }
  Status CheckRoom(const Task& task) const;
  Task PopFrom(Line& line);

  const QueueLimits limits_;
  Line small_;
  Line large_;
  Held total_;
  std::map<std::string, Caller> callers_;  // Those with a request in the queue,
  std::map<FlowKey, Flow> flows_;          // as are these.
  uint64_t turn_ = 0;
};

}  // namespace graphkiln
