// Keeps folding from making a model much larger, or a compile much longer. It counts bytes, never time.
#pragma once

#include <cstdint>
#include <optional>

#include "core/ir/graph.h"

namespace graphkiln {

class FoldBudget {
 public:
  // `growth` is how many bytes all folds together may add. By default that is a twentieth of the graph's
  // constants, and at least 64 KiB.
  explicit FoldBudget(const Graph& graph, std::optional<int64_t> growth = std::nullopt);

  // Accounts for a fold that stores `added` bytes and frees `freed`. False, and free of charge, if that is
  // too much. What is no bigger than the node that it replaces always passes.
  bool TryGrow(int64_t added, int64_t freed);

  // The same for the work of computing a result here and not on the client, in that many sweeps over it.
  bool TryCompute(int64_t bytes, size_t sweeps);

 private:
  int64_t growth_left_;
  int64_t work_left_ = int64_t{256} << 20U;
};

// Small enough that sums do not overflow, whatever size a caller states.
int64_t StoredBytes(const Type& type);

// The bytes that a constant or load-stage value frees when that many of its readers stop running with the
// model.
int64_t BytesFreed(const Graph& graph, ValueId value, int64_t readers = 1);

}  // namespace graphkiln
