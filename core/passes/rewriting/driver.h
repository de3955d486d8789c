#pragma once

#include <span>

#include "core/passes/pass.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln {

// Tries the rewrites, in their order, on each node from the inputs down, and again on whatever one of them
// makes or changes. Says whether any fired.
StatusOr<bool> ApplyRewrites(std::span<const Rewrite> family, Graph& graph, PassContext& context);

}  // namespace graphkiln
