// The graph travels, the weights stay home.
//
// A tensor travels only if passes may need to read it. It is then at most 128 elements, and is either
//   - of type i64 or bool, as shapes, axes and masks are;
//   - a setting of some op, or what a setting is computed from; or
//   - a scalar that an op computes with.
// Every other tensor becomes a reference, however small. So do the long or real-valued lists, and the long
// strings, in the attributes of ops that graphkiln does not look into.
#pragma once

#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

class WeightVault {
 public:
  // Takes the weights out of the graph, and leaves references in their place.
  explicit WeightVault(Graph& graph);

  // Puts them into that graph, or into one compiled from it.
  Status Restore(Graph& graph) const;

 private:
  struct Entry {
    AttributeValue original;
    std::optional<Tensor>
        tensor;  // What a reference to it stands for. A Constant node's list is a tensor too.
  };

  Tensor Keep(AttributeValue original, const Tensor& tensor, Fill fill);
  OpaqueAttribute Keep(AttributeValue original);
  StatusOr<const Entry*> Find(const Tensor& reference) const;

  std::vector<Entry> entries_;
};

}  // namespace graphkiln::client
