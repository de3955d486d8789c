// Computes what the server left to the client: the values of load-stage nodes.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

// For a constant or load-stage value: false if only load-stage nodes read it, so that it need not be stored.
bool IsNeededAtRun(const Graph& graph, ValueId id);

// Works on demand and forgets each tensor after its last use, so a writer can stream weight after weight.
class LoadStage {
 public:
  explicit LoadStage(const Graph& graph) : graph_(graph) {}

  // `value` is known at load and needed at run. Ask for each once. Fails if a weight is only a reference.
  StatusOr<Tensor> Take(ValueId value);

 private:
  struct Computed {
    Tensor tensor;
    size_t uses_left = 0;
  };

  const Tensor* Find(ValueId value) const;
  Status Compute(NodeId id);
  void NoteUse(ValueId value);

  const Graph& graph_;
  absl::flat_hash_map<ValueId, Computed> computed_;
};

// Turns every load-stage node whose weights are at hand into a constant, up to that size.
Status FoldLoadStage(Graph& graph, int64_t largest_bytes = INT64_MAX);

}  // namespace graphkiln
