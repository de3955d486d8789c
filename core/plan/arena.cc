#include "core/plan/arena.h"

#include "core/plan/packing/packer.h"

namespace graphkiln::planning {
namespace {

constexpr int64_t kPackingStepsPerBuffer = 4000;

// The steps from which a storage's memory may be used again, whatever the streams' timing.
struct Release {
  uint32_t step = 0;
  uint32_t but_for_last_task = 0;
};

std::vector<Release> FindReleases(const Workload& workload, const Streams& streams) {
  const auto settled_step = [&](uint32_t task) {
    return workload.tasks[streams.settled_at[task] - 1].end_step;
  };
  std::vector<Release> releases(workload.storages.size());
  for (uint32_t task = 0; task < workload.tasks.size(); ++task) {
    for (const uint32_t storage : workload.touches[task])
      releases[storage] = {std::max(releases[storage].step, settled_step(task)), releases[storage].step};
  }
  uint32_t task = 0;
  for (const Allocation& allocation : workload.allocations) {
    while (workload.tasks[task].end_step <= allocation.step) ++task;
    const Storage& storage = workload.storages[allocation.storage];
    if (!storage.is_inner) continue;
    const bool is_alone = streams.settled_at[task] == task + 1;
    releases[allocation.storage].step = is_alone ? storage.last_step + 1 : settled_step(task);
  }
  return releases;
}

}  // namespace

ArenaLayout LayOutArena(const Workload& workload, const Streams& streams, int64_t alignment,
                        const std::stop_token& stop) {
  const std::vector<Release> releases = FindReleases(workload, streams);
  std::vector<packing::Buffer> buffers;
  std::vector<uint32_t> buffer_of;  // By allocation. One that overwrites another goes on with its buffer.
  for (const Allocation& allocation : workload.allocations) {
    uint32_t& buffer = buffer_of.emplace_back(kNoIndex);
    if (allocation.bytes == 0 || workload.storages[allocation.storage].is_returned) continue;
    if (allocation.overwrites != kNoIndex &&
        releases[workload.allocations[allocation.overwrites].storage].but_for_last_task <= allocation.step) {
      buffer = buffer_of[allocation.overwrites];
    } else {
      buffer = buffers.size();
      buffers.push_back({allocation.step, 0, (allocation.bytes + alignment - 1) / alignment * alignment});
    }
    buffers[buffer].upper = releases[allocation.storage].step;
  }

  const packing::Packing packing =
      packing::Pack(buffers, {.effort = kPackingStepsPerBuffer * std::ssize(buffers), .stop = stop});
  ArenaLayout layout{.bytes = packing.height, .lower_bound = packing.lower_bound};
  for (size_t i = 0; i < buffer_of.size(); ++i) {
    const Allocation& allocation = workload.allocations[i];
    if (buffer_of[i] != kNoIndex)
      layout.placements.push_back(
          {allocation.step, allocation.output, packing.offsets[buffer_of[i]], allocation.bytes});
  }
  return layout;
}

}  // namespace graphkiln::planning
