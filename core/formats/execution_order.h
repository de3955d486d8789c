// A plan as the flight recorder writes it.
#pragma once

#include <string>

#include "core/plan/plan.h"

namespace graphkiln {

// Between two banners: the size, then for each step its index and three tab-indented lines, which hold the
// node's text, its stream label and its graph id.
std::string FormatExecutionOrder(const Graph& graph, const Plan& plan);

// Refuses a text that has another layout, or a control character in a line.
StatusOr<size_t> CountStepsOf(std::string_view order);

}  // namespace graphkiln
