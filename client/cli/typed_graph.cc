#include "client/cli/typed_graph.h"

#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/passes/pass.h"
#include "core/passes/shape_inference.h"

namespace graphkiln::cli {

Graph WithTypes(Graph graph, const std::string& path) {
  PassContext context{FoldBudget(graph)};
  const Status typed = AtFile(path, InferShapes(graph, context).status());
  if (!typed.ok()) fmt::print(stderr, "graphkiln: warning: {}\n", Message(typed));
  const client::WeightVault left_out(graph);
  ForgetLocalSymbols(graph);
  return graph;
}

}  // namespace graphkiln::cli
