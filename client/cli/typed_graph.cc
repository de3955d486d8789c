#include "client/cli/typed_graph.h"

#include "client/cpp/model_file.h"
#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/passes/pass.h"
#include "core/passes/shape_inference.h"

namespace graphkiln::cli {

StatusOr<Graph> ReadTypedGraph(const std::string& path) {
  GK_ASSIGN_OR_RETURN(client::Model model, client::ReadModel(path));
  PassContext context{FoldBudget(model.graph)};
  const Status typed = AtFile(path, InferShapes(model.graph, context).status());
  if (!typed.ok()) fmt::print(stderr, "graphkiln: warning: {}\n", Message(typed));
  const client::WeightVault left_out(model.graph);
  ForgetLocalSymbols(model.graph);
  return std::move(model.graph);
}

}  // namespace graphkiln::cli
