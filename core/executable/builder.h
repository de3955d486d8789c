// From a planned graph to the steps that a job runs.
#pragma once

#include "core/kernels/passes/passes.h"
#include "core/plan/plan.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

// The names of a graph's ops, without domain and overload, by the origins of their nodes.
using OpsByOrigin = std::map<uint32_t, std::string>;
OpsByOrigin ListOps(const Graph& graph);

// What the graph's kernel nodes refer to.
struct Kernels {
  const kernels::Target* target = nullptr;
  std::span<const kernels::CompiledKernel> compiled;
  OpsByOrigin request_ops;
};

// An executable has no place for ONNX's ops alone, or for a region.
bool CanBeExecutable(const Graph& graph);

// The plan has passed its checker.
StatusOr<v1::Executable> Build(const Graph& graph, const Plan& plan, const Kernels& kernels,
                               const v1::ExecutableOptions& options, bool has_footprint = false);

}  // namespace graphkiln::executable
