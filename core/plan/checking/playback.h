// What happened when a plan was played, and the checks that read it. Rules are numbered as in checker.h.
#pragma once

#include "core/base/status.h"
#include "core/plan/plan.h"

namespace graphkiln::checking {

// A value that a step gave, or that was there before the run.
struct Instance {
  ValueId value;
  std::optional<uint32_t> step;
  uint32_t group = 0;  // Instances that may share memory have the same.
  bool is_view = false;
  uint32_t reshaped = 0;  // The instance whose elements it has in order, which may be itself.
};

struct Touch {
  enum class Kind : uint8_t { kRead, kWrite, kDefine };

  uint32_t instance = 0;
  uint32_t step = 0;
  uint32_t until = 0;  // Later than `step` where a body may come back to it.
  Kind kind = Kind::kRead;
};

struct Playback {
  std::vector<Instance> instances;
  std::vector<Touch> touches;  // In the order of their steps.
  std::vector<uint32_t> results;
  std::vector<uint32_t> ranks;  // By step: where in the graph the main region's node around it stands.
  std::vector<uint32_t> streams;
  uint32_t stream_count = 1;
  std::vector<uint32_t> clocks;  // By step and stream: the steps below this number have ended when it starts.

  bool IsBefore(uint32_t earlier, uint32_t step) const {
    return earlier < clocks[size_t{step} * stream_count + streams[earlier]];
  }
};

// Rules 1 to 3.
StatusOr<Playback> Play(const Graph& graph, const Plan& plan);
// Rules 4 and 5.
Status CheckWrites(const Graph& graph, const Plan& plan, const Playback& playback);
// Rules 6 to 8.
Status CheckMemory(const Graph& graph, const Plan& plan, const Playback& playback);

}  // namespace graphkiln::checking
