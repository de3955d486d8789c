// An executable's memory over time, as expressions of its sizes.
#pragma once

#include "core/executable/size_table.h"
#include "core/plan/plan.h"

namespace graphkiln::executable {

// On the node that starts the backward pass: the graph's results do not end with the tangents, so each is
// freed after its last use.
inline constexpr std::string_view kFreesTangentsAttribute = "graphkiln.frees_tangents";

// `built` is the plan's executable, with its lifetimes planned, and `sizes` adds to its table.
v1::Footprint FootprintOf(const Graph& graph, const Plan& plan, const v1::Executable& built,
                          SizeTable& sizes);

}  // namespace graphkiln::executable
