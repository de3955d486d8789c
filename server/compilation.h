// From a graph and its options to a checked result. Nothing else has a say in it, but for the C compiler: no
// clock, no state, no caller.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>

#include "core/ir/search.h"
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
};

StatusOr<CompileSettings> ReadOptions(const v1::CompileOptions& options);

// With the compiler's build, these two digests stand for all that decides the result: the graph as we would
// encode it, and the settings once resolved.
std::string DigestOf(const Graph& graph);
std::string DigestOf(const CompileSettings& settings);

struct Fusion {
  std::vector<std::string> libraries;
  Status fault;                 // Why some or all ops were left as they were.
  bool is_over_budget = false;  // Only a plan without kernels was found to fit.
};

struct Compilation {
  Graph graph;
  Plan plan;
  std::string_view pipeline;
  PipelineOutcome outcome;
  OpCounts before;
  OpCounts after;
  std::map<std::string_view, uint32_t> fired;
  Fusion fusion;
};

struct CompileHelp {
  std::span<PassObserver* const> observers;
  std::stop_token stop;
  std::function<void(std::chrono::nanoseconds)> note_planning;  // Hears how long each try took.
  kernels::CompileSources compile_sources;
};

StatusOr<Compilation> Compile(Graph graph, const CompileSettings& settings, const CompileHelp& help);

// A serialised CompileResult.
std::string EncodeResult(const Compilation& compilation);

// What its caller should know although the compile succeeded.
std::vector<std::string> WarningsAbout(const Compilation& compilation, const CompileSettings& settings);

}  // namespace graphkiln
