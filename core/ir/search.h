// Finding and counting nodes. Regions are always included.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/graph.h"

namespace graphkiln {

enum class Nesting : uint8_t { kOwnerFirst, kBodyFirst };

// In the order of their regions' lists.
std::vector<NodeId> AllNodes(const Graph& graph, Nesting nesting = Nesting::kOwnerFirst);

// The main region, then the others as their owners come in AllNodes. A region's place here is its graph id.
std::vector<RegionId> AllRegions(const Graph& graph);

// The values that one region defines: parameters, constants, then its own nodes' outputs.
std::vector<ValueId> ValuesOf(const Graph& graph, RegionId id);

// `op` is a name, with or without its "domain::".
bool HasOp(const Graph& graph, NodeId node, std::string_view op);
std::vector<NodeId> FindNodes(const Graph& graph, std::string_view op);

// Whether a runtime may change the value in place, as it does running statistics. It then needs its own
// memory.
bool IsUpdatedInPlace(const Graph& graph, ValueId value);

// Which repetition of a block a scope lies in: 3 for "blocks-CellList/3-Block", "layers.3.mlp" and
// "/layer.3/attention". Where blocks nest, the outermost counts.
std::optional<int> LayerIndex(std::string_view scope);
// The scope as far as that number, such as "layers.3". Empty if it has none.
std::string_view LayerName(std::string_view scope);
inline std::optional<int> LayerIndex(const Graph& graph, NodeId node) {
  return LayerIndex(graph.text(graph.node(node).scope));
}

// By qualified name. Load-stage nodes are left out, since they never run with the model.
using OpCounts = std::map<std::string, size_t>;
OpCounts CountOps(const Graph& graph);

}  // namespace graphkiln
