// ONNX Runtime gives one value the memory of another whose sizes have the same names, and fails if that is
// too small. A model that names two sizes alike may have escaped that only by the nodes which passes removed.
#pragma once

#include "core/ir/graph.h"

namespace graphkiln::onnx {

// The main graph's values that could be taken for others. Sizes that broadcast against each other count as
// one here, since the model cannot run with two unrelated lengths for them.
ValueList FindLookalikes(const Graph& graph);

}  // namespace graphkiln::onnx
