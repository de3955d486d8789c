#include "core/ops/analysis/shape_inference.h"

#include "core/passes/pass.h"

namespace graphkiln {

StatusOr<bool> InferShapes(Graph& graph, PassContext& context) { return InferAllTypes(graph, context.stop); }

}  // namespace graphkiln
