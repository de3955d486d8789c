// What a compile is given besides its graph.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>

#include "core/kernels/pipeline.h"
#include "core/plan/planner.h"
#include "graphkiln/v1/compiler.pb.h"

namespace graphkiln {

struct CompileSettings {
  Pipeline pipeline;
  std::optional<int64_t> fold_budget;
  PlanOptions planning;
  const kernels::Target* kernel_target = nullptr;  // Null for no kernels.
  Pipeline kernel_pipeline;
  v1::ExecutableOptions executable;
};

StatusOr<CompileSettings> ReadOptions(const v1::CompileRequest& request);

// With our build and the kernels' compiler, these two digests stand for all that decides the result: the
// graph as we would encode it, and the settings once resolved.
std::string DigestOf(const Graph& graph);
std::string DigestOf(const CompileSettings& settings);

struct CompileHelp {
  std::span<PassObserver* const> observers;
  std::stop_token stop;
  std::function<void(std::chrono::nanoseconds)> note_planning;  // Hears how long each try took.
  kernels::CompileSources compile_sources;
};

}  // namespace graphkiln
