// What `scaled_dot_product_attention` becomes on the CPU, if it has no dropout and its mask needs no
// gradient. Otherwise PyTorch writes it out, and the pass `attention` finds it.
#include "core/kernels/ir/attention.h"

#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

constexpr const char* kLibraryIsFaster = "PyTorch's library has it";

Attention AttentionOf(const AtenCall& c) {
  Require(c.number("dropout_p", 0) == 0);
  Attention attention{c.tensor("query"), c.tensor("key"), c.tensor("value")};
  if (c.has("scale")) attention.scale = c.number("scale", 1);
  attention.is_causal = c.flag("is_causal");
  attention.is_safe = true;
  if (c.has("attn_mask")) {
    Require(IsFloat(c.dtype("attn_mask")));
    attention.masks.push_back({c.tensor("attn_mask")});
  }
  return attention;
}

Results FlashAttention(const AtenCall& c) {
  const Attention attention = AttentionOf(c);
  Require(c.builder().graph().Estimate(attention.query.size(2)) >= kLeastQueriesToTile, kLibraryIsFaster);
  Require(!c.target().HasFasterLibraryFor(attention.query.dtype()), kLibraryIsFaster);
  const std::vector<Expr> results = Attend(attention);
  return {results[0], results[1]};
}

// The kernel takes each softmax anew. That is wrong for a caller whose logarithms cover more keys, as in ring
// attention, so they have to be those of this very call.
Results FlashAttentionBackward(const AtenCall& c) {
  const Attention attention = AttentionOf(c);
  const Graph& graph = c.builder().graph();
  const Node* forward = MadeBy(graph, RootOf(graph, c.tensor("logsumexp").value), Prim::kAttention);
  Require(forward != nullptr, kLibraryIsFaster);
  Require(c.Is("query", forward->inputs[0]) && c.Is("key", forward->inputs[1]) &&
          c.Is("value", forward->inputs[2]) && c.Is("out", forward->outputs[0]));
  const std::vector<Expr> gradients = AttendBackward(attention, c.tensor("grad_out"));
  return {gradients[0], gradients[1], gradients[2]};
}

}  // namespace

Formulas FusedAttention() {
  return {
      {"_scaled_dot_product_flash_attention_for_cpu", "query key value dropout_p is_causal attn_mask scale",
       FlashAttention},
      {"_scaled_dot_product_flash_attention_for_cpu_backward",
       "grad_out query key value out logsumexp dropout_p is_causal attn_mask scale", FlashAttentionBackward},
  };
}

}  // namespace graphkiln::kernels::formulas
