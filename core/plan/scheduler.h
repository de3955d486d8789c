// Orders tasks so that the least memory is held at one time.
#pragma once

#include <optional>
#include <stop_token>

#include "core/plan/workload.h"

namespace graphkiln::planning {

// Up to this many tasks, the order that is found is the best there is.
inline constexpr size_t kMaxTasksOrderedExactly = 16;

struct Schedule {
  std::optional<std::vector<uint32_t>> order;  // Only if its peak is lower than the workload's own.
  int64_t lower_bound = 0;                     // No order has a lower peak.
};

// Tasks that touch values of unknown size keep their order, since nothing shows that another is better.
Schedule FindOrder(const Workload& workload, const std::stop_token& stop);

// Without a search, and so less tight.
int64_t PeakLowerBound(const Workload& workload);

}  // namespace graphkiln::planning
