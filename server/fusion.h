// Makes kernels and a plan, and falls back where either fails.
#pragma once

#include "server/compile_settings.h"

namespace graphkiln {

struct Fusion {
  std::vector<kernels::CompiledKernel> kernels;
  Status fault;                 // Why some or all ops were left as they were.
  bool is_over_budget = false;  // Only a plan without kernels was found to fit.
};

// Gives a checked plan of `graph`, which then has whatever kernels the settings ask for and the budget
// allows.
StatusOr<Plan> FuseAndPlan(Graph& graph, const CompileSettings& settings, const CompileHelp& help,
                           Fusion& fusion);

}  // namespace graphkiln
