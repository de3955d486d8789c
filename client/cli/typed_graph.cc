#include "client/cli/typed_graph.h"

#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/ops/analysis/shape_inference.h"

namespace graphkiln::cli {

Graph WithTypes(Graph graph, const std::string& path) {
  const Status typed = AtFile(path, InferAllTypes(graph).status());
  if (!typed.ok()) fmt::print(stderr, "graphkiln: warning: {}\n", Message(typed));
  const client::WeightVault left_out(graph);
  ForgetLocalSymbols(graph);
  return graph;
}

}  // namespace graphkiln::cli
