#include "server/memory_forecast.h"

#include "core/kernels/pipeline.h"

namespace graphkiln {

size_t LikelyBytesToRead(size_t request_bytes) { return 8 * request_bytes; }

size_t LikelyBytesToCompile(size_t request_bytes, size_t nodes, bool makes_kernels) {
  return 4 * request_bytes + nodes * (makes_kernels ? 3500 : 700);
}

size_t LeastBytesToEncode(const Graph& graph) {
  constexpr size_t kCopies = 2;
  SideTable<TypeId, size_t> lengths;
  size_t bytes = 0;
  for (size_t index = 0; index < graph.value_capacity(); ++index) {
    const Value& value = graph.value(ValueId(index));
    if (!value.producer) continue;
    size_t& length = lengths[value.type];
    if (length == 0) length = ToString(graph.type(ValueId(index))).size();
    bytes += length;
  }
  return kCopies * bytes;
}

void FusionForecast::AfterVerified(const PassRun& run, const Graph& graph) {
  constexpr size_t kLeastBytesForPrimitive = 250;
  if (run.pass == kernels::KernelPipeline().passes.front())
    lease_.Expect(graph.region(kMainRegion).nodes.size() * kLeastBytesForPrimitive).IgnoreError();
}

}  // namespace graphkiln
