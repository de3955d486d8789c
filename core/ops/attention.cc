// Attention, and the embedding of positions that goes with it.
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// The input as [batch, heads, length, head size]. It may have its heads packed into the last of three axes.
Dims ByHeads(const OpCall& call, size_t input, std::string_view count) {
  if (call.type(input).rank() == 4) return *call.shape(input);
  if (call.type(input).rank() != 3) return Dims(4);
  const Dim heads = IntAttribute(call, count);
  return {call.dim(input, 0), heads, call.dim(input, 1), call.dim(input, 2).ExactDiv(heads)};
}

Status InferAttention(OpCall& call) {
  const Dims query = ByHeads(call, 0, "q_num_heads");
  const Dims key = ByHeads(call, 1, "kv_num_heads");
  const Dims value = ByHeads(call, 2, "kv_num_heads");
  const Dim length = key[2] + (call.has(4) ? call.dim(4, 2) : 0);
  const DType dtype = call.type(0).dtype;
  call.result().dtype = dtype;
  if (call.type(0).rank() == 3) call.result().shape = {query[0], query[2], query[1] * value[3]};
  if (call.type(0).rank() == 4) call.result().shape = {query[0], query[1], query[2], value[3]};
  call.result(1) = {dtype, Dims{key[0], key[1], length, key[3]}};
  call.result(2) = {call.type(2).dtype, Dims{key[0], key[1], length, value[3]}};
  call.result(3) = {dtype, Dims{query[0], query[1], query[2], length}};
  return OkStatus();
}

Status InferLinearAttention(OpCall& call) {
  const Dims query = ByHeads(call, 0, "q_num_heads");
  const bool has_value_heads = call.Int("v_num_heads", 0) > 0;
  const Dims value = ByHeads(call, 2, has_value_heads ? "v_num_heads" : "kv_num_heads");
  const DType state = call.type(call.has(3) ? 3 : 0).dtype;
  call.result(0) = {call.type(0).dtype,
                    Dims{query[0], query[2], (has_value_heads ? value : query)[1] * value[3]}};
  call.result(1) = {state, Dims{query[0], value[1], query[3], value[3]}};
  call.result(2) = {state, Dims{query[0], query[2], value[1], query[3], value[3]}};
  return OkStatus();
}

}  // namespace

void AddAttentionOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kCostly;
  ops.Add("Attention",
          {.since = 23, .inputs = {3, 6}, .outputs = {1, 4}, .traits = kTraits, .infer = InferAttention});
  ops.Add("Attention",
          {.since = 24, .inputs = {3, 7}, .outputs = {1, 4}, .traits = kTraits, .infer = InferAttention});
  ops.Add(
      "LinearAttention",
      {.since = 27, .inputs = {3, 6}, .outputs = {2, 3}, .traits = kTraits, .infer = InferLinearAttention});
  ops.Add("RotaryEmbedding", {.since = 23, .inputs = {3, 4}, .infer = InferLikeInput});
}

}  // namespace graphkiln::ops
