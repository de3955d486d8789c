#pragma once

#include "core/base/status.h"
#include "core/plan/plan.h"

namespace graphkiln {

// The live nodes on one stream, in the submitted order as far as the passes kept it.
StatusOr<Plan> MakePlan(const Graph& graph);

}  // namespace graphkiln
