#include "core/plan/costs.h"

#include <algorithm>
#include <cmath>

namespace graphkiln::planning {
namespace {

// 0 if unknown.
double ElementsOf(const Graph& graph, const ValueSizes& sizes, ValueId value) {
  if (!value || !sizes.bytes(value)) return 0;
  return 8.0 * static_cast<double>(*sizes.bytes(value)) / BitWidth(graph.type(value).dtype);
}

// Exact for a product of two matrices, and within a kernel's width for a convolution.
double GuessOperations(const Graph& graph, const ValueSizes& sizes, const Node& node) {
  if (node.outputs.empty()) return 0;
  double product = 1;
  for (const ValueId value : {node.input(0), node.input(1), node.outputs[0]})
    product *= ElementsOf(graph, sizes, value);
  return std::sqrt(product);
}

}  // namespace

int64_t CappedCost(double nanoseconds) {
  return static_cast<int64_t>(std::min<double>(nanoseconds, kMaxCost));
}

int64_t CostOf(const Graph& graph, const ValueSizes& sizes, const CostModel& costs, NodeId id) {
  const Node& node = graph.node(id);
  const Traits traits = graph.traits(id);
  const auto total = [&](const ValueList& values) {
    double bytes = 0;
    for (const ValueId value : values)
      bytes += value ? static_cast<double>(sizes.bytes(value).value_or(0)) : 0;
    return bytes;
  };
  double cost = costs.launch;
  if (Has(traits, kCollective)) {
    if (!IsAlias(traits)) cost += total(node.inputs) / costs.sent_bytes_per_nanosecond;
  } else if (!IsAlias(traits) || Has(traits, kWritesInput)) {
    cost += costs.Traffic(total(node.inputs) + total(node.outputs));
  }
  if (FindAttribute<int64_t>(node.attributes, kOperationsAttribute) != nullptr) {
    cost += static_cast<double>(OperationsOf(node)) / costs.operations_per_nanosecond;
  } else if (Has(traits, kCostly)) {
    cost += GuessOperations(graph, sizes, node) / costs.operations_per_nanosecond;
  }
  return CappedCost(cost);
}

int64_t FusedCostOf(const Graph& graph, const ValueSizes& sizes, const CostModel& costs, NodeId id,
                    int work) {
  if (IsAlias(graph.traits(id))) return 0;
  const Node& node = graph.node(id);
  // A reduction works on more elements than it gives.
  const double elements =
      std::max(ElementsOf(graph, sizes, node.input(0)), ElementsOf(graph, sizes, node.outputs[0]));
  return CappedCost(costs.fused_launch +
                    elements * work * costs.operations_for_arithmetic / costs.operations_per_nanosecond);
}

int64_t OperationsOf(const Node& node) {
  return std::clamp<int64_t>(IntOr(node.attributes, kOperationsAttribute, 0), 0, kMaxValueBytes);
}

int64_t ScratchOf(const Node& node) {
  return std::clamp<int64_t>(IntOr(node.attributes, kScratchAttribute, 0), 0, kMaxValueBytes);
}

}  // namespace graphkiln::planning
