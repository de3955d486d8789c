#include "core/formats/execution_order.h"

#include "core/formats/text.h"
#include "core/ir/search.h"

namespace graphkiln {

std::string FormatExecutionOrder(const Graph& graph, const Plan& plan) {
  constexpr std::string_view kBanner = "================== execution order ==================\n";
  SideTable<RegionId, size_t> graph_ids;
  size_t next_id = 0;
  for (const RegionId region : AllRegions(graph)) graph_ids[region] = next_id++;

  std::string text = fmt::format("{}execution_order size: {}\n", kBanner, plan.steps.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    text += fmt::format("{}:\n\t{}\n\t{}\n\t{}\n", i, PrintNode(graph, step.node), step.stream,
                        graph_ids[graph.node(step.node).region]);
  }
  text += kBanner;
  return text;
}

}  // namespace graphkiln
