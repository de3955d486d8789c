// Finds tensors with the same bytes, which only the client can see.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/ir/graph.h"

namespace graphkiln::client {

// Reads only the start of a tensor, unless another starts alike.
class TensorIndex {
 public:
  // The tag of the first tensor that was equal to this one, which may be its own.
  size_t FirstEqual(const Tensor& tensor, size_t tag);

 private:
  struct Entry {
    Tensor tensor;
    size_t tag = 0;
  };
  struct Group {
    std::optional<Entry> unhashed;
    std::map<size_t, Entry> by_hash;
  };

  std::map<std::tuple<DType, std::vector<int64_t>, std::string>, Group> groups_;
};

// Makes the readers of equal constants in a region read one of them. Gives how many have gone.
uint32_t MergeEqualConstants(Graph& graph);

}  // namespace graphkiln::client
