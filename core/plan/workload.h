// One sequence of steps, reduced to what planning needs: what must come before what, and what holds memory.
#pragma once

#include <span>
#include <vector>

#include "core/plan/costs.h"
#include "core/plan/lists.h"

namespace graphkiln::planning {

inline constexpr uint32_t kNoIndex = UINT32_MAX;

// A step of the main region, with the steps of its bodies. Those keep their order.
struct Task {
  uint32_t first_step = 0;
  uint32_t end_step = 0;
  int64_t allocates = 0;
  int64_t scratch = 0;  // The most that it holds besides, which includes what lives only inside its bodies.
  int64_t overwritable = 0;  // Of what it allocates, so much may take the place of its donors.
  int64_t cost = 0;
  bool has_effects = false;
  bool is_collective = false;
  bool is_optional = false;  // It makes an optional storage, which `allocates` leaves out.
  bool is_fusible = false;  // It will share a kernel with its neighbours, and `cost` is its arithmetic alone.
};

// Values that may share memory. All of it is freed after the last use of any.
struct Storage {
  int64_t bytes = 0;
  int64_t held_bytes = 0;  // Of the inputs and weights in it, which count in no peak.
  uint32_t owners = 0;     // The outputs that have memory of their own. Others are views.
  uint32_t last_step = 0;
  bool is_held = false;  // Part of it was there before the run: an input or a weight.
  bool is_returned = false;
  bool is_written = false;
  bool is_unsized = false;
  bool is_inner = false;  // It lives only inside a task's bodies.
  // While the halves are open: a snapshot, which takes memory only if the backward pass reads it.
  bool is_optional = false;
};

// An output that has memory of its own.
struct Allocation {
  uint32_t step = 0;
  uint32_t output = 0;
  uint32_t storage = 0;
  int64_t bytes = 0;               // 0 if unknown.
  uint32_t overwrites = kNoIndex;  // An earlier allocation whose place it may take.
};

// Whether a task may change sides of the node that starts the backward pass.
enum class Halves : uint8_t { kOpen, kFixed };

struct Workload {
  // `steps` are in a valid order.
  Workload(const Graph& graph, const ValueSizes& sizes, const CostModel& costs, std::vector<NodeId> steps,
           Halves halves);

  // The steps of these tasks.
  std::vector<NodeId> StepsOf(std::span<const uint32_t> order) const;
  NodeId node(uint32_t task) const { return steps[tasks[task].first_step]; }
  bool IsReadInBackward(const Storage& storage) const {
    return backward_start != kNoIndex && storage.last_step >= tasks[backward_start].first_step;
  }
  // What is released once the storage's last task has run.
  int64_t freed_bytes(uint32_t storage) const {
    return storages[storage].is_returned ? 0 : storages[storage].bytes;
  }

  CostModel costs;
  std::vector<NodeId> steps;
  std::vector<int64_t> heights;  // By step: the bytes that are held while it runs.
  int64_t peak = 0;
  int64_t saved_bytes = 0;  // What the forward pass leaves for the backward pass.
  int64_t given_bytes = 0;  // Of the forward pass's results and the tangents.
  HalfBytes halves;
  int64_t unsized_values = 0;

  std::vector<Task> tasks;
  uint32_t backward_start = kNoIndex;
  Lists needs;    // By task: earlier tasks that it must follow.
  Lists touches;  // By task: the storages that it reads or defines, but for inner ones.
  Lists defines;  // By task: those that it gives a value in.
  Lists donors;  // By task: those that its outputs are written over, if they end there. `halves` counts that.
  std::vector<uint32_t> unsized_tasks;  // Those that touch a value of unknown size.

  std::vector<Storage> storages;
  std::vector<Allocation> allocations;  // In the order of their steps.
};

}  // namespace graphkiln::planning
