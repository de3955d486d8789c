#include "core/formats/execution_order.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "core/base/text.h"
#include "core/formats/text.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

constexpr std::string_view kBanner = "================== execution order ==================\n";

// Empty unless a whole line is next.
std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n') + 1);
  text.remove_prefix(line.size());
  return line;
}

bool IsIndentedText(std::string_view line) {
  return line.starts_with('\t') && std::ranges::count_if(line, absl::ascii_iscntrl) == 2;
}

}  // namespace

std::string FormatExecutionOrder(const Graph& graph, const Plan& plan) {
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

StatusOr<size_t> CountStepsOf(std::string_view order) {
  bool is_right = IsUtf8(order) && TakeLine(order) == kBanner;
  const std::string_view heading = TakeLine(order);
  size_t steps = 0;
  for (; is_right && order != kBanner; ++steps) {
    is_right = TakeLine(order) == fmt::format("{}:\n", steps);
    for (int i = 0; i < 3; ++i) is_right = is_right && IsIndentedText(TakeLine(order));
  }
  if (is_right && heading == fmt::format("execution_order size: {}\n", steps)) return steps;
  return Invalid("the text does not have the layout of an execution order");
}

}  // namespace graphkiln
