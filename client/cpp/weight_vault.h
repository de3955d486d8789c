// The graph travels, the weights stay home.
//
// A tensor travels only if passes may need to read it. It is then at most 128 elements, and is either
//   - of type i64 or bool, as shapes, axes and masks are;
//   - a setting of some op, or what a setting is computed from; or
//   - a scalar that an op computes with.
// Every other tensor becomes a reference, however small. So do the long or real-valued lists, and the long
// strings, in attributes.
#pragma once

#include <optional>
#include <vector>

#include "client/cpp/equal_weights.h"
#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

class WeightVault {
 public:
  struct Reading;

  // Takes the weights out of the graph, and leaves references in their place. With `tells_ties`, equal
  // weights get one reference. Gains and biases of one number throughout do not: they are equal only until
  // trained.
  explicit WeightVault(Graph& graph, bool tells_ties = false);

  // Puts them into that graph, or into one compiled from it.
  Status Restore(Graph& graph) const;

 private:
  struct Entry {
    AttributeValue original;
    // What a reference to it stands for. A Constant node's list is a tensor too.
    std::optional<Tensor> tensor;
  };

  void KeepAttributes(Graph& graph, NodeId id, const SideTable<ValueId, Reading>& readings);
  Tensor Keep(AttributeValue original, const Tensor& tensor, const Reading& reading);
  OpaqueAttribute Keep(AttributeValue original);
  StatusOr<const Entry*> Find(const Tensor& reference) const;

  std::vector<Entry> entries_;
  std::optional<TensorIndex> ties_;
};

}  // namespace graphkiln::client
