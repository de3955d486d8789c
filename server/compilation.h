// From a graph and its options to a checked result. Nothing else has a say in it, but for the kernels'
// compiler: no clock, no state, no caller.
#pragma once

#include "core/ir/search.h"
#include "server/fusion.h"

namespace graphkiln {

struct Compilation {
  Graph graph;
  Plan plan;
  std::string_view pipeline;
  PipelineOutcome outcome;
  OpCounts before;
  OpCounts after;
  std::map<std::string_view, uint32_t> fired;
  Fusion fusion;
  std::optional<v1::SealedExecutable> executable;
};

StatusOr<Compilation> Compile(Graph graph, const CompileSettings& settings, const CompileHelp& help);

// A serialised CompileResult.
std::string EncodeResult(const Compilation& compilation);

// What its caller should know although the compile succeeded.
std::vector<std::string> WarningsAbout(const Compilation& compilation, const CompileSettings& settings);

}  // namespace graphkiln
