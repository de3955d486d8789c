// Makes kernels and a plan, and falls back where either fails.
#pragma once

#include "server/compilation.h"

namespace graphkiln {

// Gives a checked plan of `graph`, which then has whatever kernels the settings ask for and the budget
// allows.
StatusOr<Plan> FuseAndPlan(Graph& graph, const CompileSettings& settings, const CompileHelp& help,
                           Fusion& fusion);

}  // namespace graphkiln
