// What a compile will need, told as early as it can be. tests/benchmarks/isolation.py measures it.
#pragma once

#include "core/passes/pass_manager.h"
#include "server/parts/memory_budget.h"

namespace graphkiln {

// What is usual. These only say how much to lease at first.
size_t LikelyBytesToRead(size_t request_bytes);
size_t LikelyBytesToCompile(size_t request_bytes, size_t nodes, bool makes_kernels);

// The least that the answer will take. Each value's type is written out, and may be far longer than all that
// the request says of the value.
size_t LeastBytesToEncode(const Graph& graph);

// Tells the lease what fusion will take at least, once the ops have been expanded.
class FusionForecast : public PassObserver {
 public:
  explicit FusionForecast(MemoryLease& lease) : lease_(lease) {}

  void AfterVerified(const PassRun& run, const Graph& graph) override;

 private:
  MemoryLease& lease_;
};

}  // namespace graphkiln
