// A plan as the flight recorder writes it.
#pragma once

#include <string>

#include "core/plan/plan.h"

namespace graphkiln {

// Between two banners: the size, then for each step its index and three tab-indented lines, which hold the
// node's text, its stream label and its graph id.
std::string FormatExecutionOrder(const Graph& graph, const Plan& plan);

}  // namespace graphkiln
