// Recurrent layers.
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status InferRecurrent(OpCall& call) {
  const Dim directions = call.Text("direction") == "bidirectional" ? 2 : 1;
  const Dim hidden = call.HasAttribute("hidden_size") ? IntAttribute(call, "hidden_size") : call.dim(2, 2);
  const Dim first = call.dim(0, 0);
  const Dim second = call.dim(0, 1);
  const bool is_batch_first = call.Int("layout", 0) != 0;
  const DType dtype = call.type(0).dtype;
  call.result() = {dtype, is_batch_first ? Dims{first, second, directions, hidden}
                                         : Dims{first, directions, second, hidden}};
  for (const size_t state : {1, 2})
    call.result(state) = {
        dtype, is_batch_first ? Dims{first, directions, hidden} : Dims{directions, second, hidden}};
  return OkStatus();
}

}  // namespace

void AddRecurrentOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kCostly;
  ops.AddEach({{"GRU"}, {"RNN"}},
              {.inputs = {3, 6}, .outputs = {0, 2}, .traits = kTraits, .infer = InferRecurrent});
  ops.Add("LSTM", {.inputs = {3, 8}, .outputs = {0, 3}, .traits = kTraits, .infer = InferRecurrent});
}

}  // namespace graphkiln::ops
