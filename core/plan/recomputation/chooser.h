// Chooses what the forward pass saves for the backward pass, and what is computed again. A graph with kernels
// is asked about twice: about single primitives before its kernels are formed, and then about whole steps.
#pragma once

#include <optional>
#include <stop_token>

#include "core/plan/planner.h"
#include "core/plan/recomputation/repeat.h"
#include "core/plan/workload.h"

namespace graphkiln::planning {

// Without a budget, recomputation may add this share to the estimated time.
inline constexpr double kNearlyFree = 0.05;

struct Recomputation {
  std::vector<uint32_t> order;  // Of the workload's tasks, some of which come again.
  std::vector<Offer> offers;
};

// Within limits it is the cheapest found that fits, or else the closest. The workload has a backward pass,
// and open halves.
Recomputation ChooseRecomputation(const Graph& graph, const Workload& workload, const PlanOptions& options,
                                  const std::stop_token& stop);

struct KernelChoice {
  std::vector<Repeat> repeats;  // By forward task.
  bool is_leanest = true;       // No smaller budget would change it.
};

// For a workload with fusible tasks: which of them repeat inside backward kernels. The choice leaves room for
// whole steps to repeat later, as far as the budget needs that.
KernelChoice ChooseInKernels(const Graph& graph, const Workload& workload,
                             const std::optional<MemoryLimits>& limits, const std::stop_token& stop);

}  // namespace graphkiln::planning
