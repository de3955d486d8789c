// Runs a pipeline, and verifies the graph after every pass that changes it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/passes/pipelines.h"

namespace graphkiln {

inline constexpr int kMaxRounds = 12;

struct PassRun {
  std::string_view pipeline;
  const Pass* pass = nullptr;
  int index = 0;  // Counts on across rounds, so that each run has a name of its own.
  int round = 0;
  bool changed = false;

  // hwopt_<pipeline>_<index>_<pass>
  std::string full_name() const;
};

class PassObserver {
 public:
  virtual ~PassObserver() = default;
  // These two enclose the pass alone, whether or not it fails. A run that is called off has no second.
  virtual void BeforePass(const PassRun& /*run*/) {}
  virtual void AfterPass(const PassRun& /*run*/) {}
  virtual void AfterVerified(const PassRun& /*run*/, const Graph& /*graph*/) {}
};

struct PipelineOutcome {
  int rounds = 0;
  // Empty unless a fixed point was asked for and kMaxRounds did not reach it. The graph is right either way.
  std::vector<std::string_view> still_changing;
};

// Takes a verified graph and leaves one. An error names the run that caused it.
StatusOr<PipelineOutcome> RunPipeline(const Pipeline& pipeline, Graph& graph, PassContext& context,
                                      std::span<PassObserver* const> observers = {});

}  // namespace graphkiln
