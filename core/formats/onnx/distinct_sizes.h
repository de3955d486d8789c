// ONNX Runtime gives one value the memory of another whose sizes have the same names, and fails if that is
// too small. A model that names two sizes alike may have escaped that only by the nodes which passes removed.
#pragma once

#include "core/ir/graph.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {

// Declares the main graph's values that could be taken for others, with their sizes' own symbols. Sizes that
// broadcast against each other keep one name, since the runtime's fusions need to see them as equal.
void DeclareDistinctSizes(const Graph& graph, GraphProto& proto);

}  // namespace graphkiln::onnx
