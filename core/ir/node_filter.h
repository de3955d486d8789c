// Picks nodes by op, name and layer.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace re2 {
class RE2;
}

namespace graphkiln {

// A node must meet every criterion that is set.
struct NodeCriteria {
  std::vector<std::string> ops;  // Any of these.
  std::string name_pattern;  // RE2 syntax. Looked for in the node's name, its scope and its outputs' names.
  std::optional<int> layer;

  bool empty() const { return ops.empty() && name_pattern.empty() && !layer; }
};

class NodeFilter {
 public:
  static StatusOr<NodeFilter> Create(NodeCriteria criteria);

  bool Matches(const Graph& graph, NodeId id) const;

 private:
  NodeCriteria criteria_;
  std::shared_ptr<const re2::RE2> pattern_;
};

}  // namespace graphkiln
