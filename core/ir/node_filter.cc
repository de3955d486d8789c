#include "core/ir/node_filter.h"

#include <algorithm>

#include <re2/re2.h>

#include "core/base/text.h"
#include "core/ir/search.h"

namespace graphkiln {

StatusOr<NodeFilter> NodeFilter::Create(NodeCriteria criteria) {
  NodeFilter filter;
  filter.pattern_ = std::make_shared<const RE2>(criteria.name_pattern, RE2::Quiet);
  if (!filter.pattern_->ok()) {
    return Invalid("the name pattern {} is not valid: {}", Cite(criteria.name_pattern),
                   Escape(filter.pattern_->error()));
  }
  filter.criteria_ = std::move(criteria);
  return filter;
}

bool NodeFilter::Matches(const Graph& graph, NodeId id) const {
  const auto has_op = [&](const std::string& op) { return HasOp(graph, id, op); };
  if (!criteria_.ops.empty() && std::ranges::none_of(criteria_.ops, has_op)) return false;
  if (criteria_.layer && LayerIndex(graph, id) != criteria_.layer) return false;
  const Node& node = graph.node(id);
  const auto found_in = [&](Name name) { return name && RE2::PartialMatch(graph.text(name), *pattern_); };
  return criteria_.name_pattern.empty() || found_in(node.name) || found_in(node.scope) ||
         std::ranges::any_of(node.outputs,
                             [&](ValueId output) { return output && found_in(graph.value(output).name); });
}

}  // namespace graphkiln
