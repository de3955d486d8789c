#include "core/plan/costs.h"

#include <algorithm>
#include <cmath>

namespace graphkiln::planning {
namespace {

constexpr double kSentBytesPerNanosecond = 1;

// Exact for a product of two matrices, and within a kernel's width for a convolution.
double GuessOperations(const Graph& graph, const ValueSizes& sizes, const Node& node) {
  if (node.outputs.empty()) return 0;
  double product = 1;
  for (const ValueId value : {node.input(0), node.input(1), node.outputs[0]}) {
    if (!value || !sizes.bytes(value)) return 0;
    product *= 8.0 * static_cast<double>(*sizes.bytes(value)) / BitWidth(graph.type(value).dtype);
  }
  return std::sqrt(product);
}

}  // namespace

int64_t CostOf(const Graph& graph, const ValueSizes& sizes, NodeId id) {
  const Node& node = graph.node(id);
  const Traits traits = graph.traits(id);
  const auto total = [&](const ValueList& values) {
    double bytes = 0;
    for (const ValueId value : values)
      bytes += value ? static_cast<double>(sizes.bytes(value).value_or(0)) : 0;
    return bytes;
  };
  double cost = kCostOfLaunch;
  if (Has(traits, kCollective)) {
    if (!IsAlias(traits)) cost += total(node.inputs) / kSentBytesPerNanosecond;
  } else if (!IsAlias(traits) || Has(traits, kWritesInput)) {
    cost += (total(node.inputs) + total(node.outputs)) / kBytesPerNanosecond;
  }
  if (FindAttribute<int64_t>(node.attributes, kOperationsAttribute) != nullptr) {
    cost += static_cast<double>(OperationsOf(node)) / kOperationsPerNanosecond;
  } else if (Has(traits, kCostly)) {
    cost += GuessOperations(graph, sizes, node) / kOperationsPerNanosecond;
  }
  return static_cast<int64_t>(std::min<double>(cost, kMaxCost));
}

int64_t OperationsOf(const Node& node) {
  return std::clamp<int64_t>(IntOr(node.attributes, kOperationsAttribute, 0), 0, kMaxValueBytes);
}

int64_t ScratchOf(const Node& node) {
  return std::clamp<int64_t>(IntOr(node.attributes, kScratchAttribute, 0), 0, kMaxValueBytes);
}

}  // namespace graphkiln::planning
