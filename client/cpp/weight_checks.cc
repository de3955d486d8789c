#include "client/cpp/weight_checks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/ir/load_stage.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"
#include "core/passes/pipelines.h"

namespace graphkiln::client {
namespace {

// On the bits and without a branch, so that it runs at the speed of memory.
template <typename Bits>
bool HasFullExponent(std::string_view bytes, Bits exponent) {
  Bits found = 0;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + offset, sizeof bits);
    found |= (bits & exponent) == exponent ? 1U : 0U;
  }
  return found != 0;
}

bool IsUnbounded(const Tensor& tensor) {
  if (tensor.dtype == DType::kF32) return HasFullExponent(tensor.bytes.view(), uint32_t{0xFF} << 23U);
  return tensor.dtype == DType::kF64 && HasFullExponent(tensor.bytes.view(), uint64_t{0x7FF} << 52U);
}

// An infinite weight makes a sum NaN, where scaling the sum did not.
bool HasUnboundedScaledWeight(const Graph& graph) {
  LoadStage stage(graph);
  SideTable<ValueId, bool> scaled(graph.value_capacity());
  for (const NodeId id : AllNodes(graph)) {
    const Node& node = graph.node(id);
    if (node.stage != Stage::kLoad) continue;
    const bool scales = node.origin == 0 && (graph.op(id).IsOnnx("Mul") || graph.op(id).IsOnnx("Div"));
    if (!scales && std::ranges::none_of(node.inputs, [&](ValueId input) { return input && scaled[input]; }))
      continue;
    scaled[node.outputs[0]] = true;
    if (!IsNeededAtRun(graph, node.outputs[0])) continue;
    // A weight that is only a reference is reported by whoever needs its bytes.
    const StatusOr<Tensor> weight = stage.Take(node.outputs[0]);
    if (weight.ok() && IsUnbounded(*weight)) return true;
  }
  return false;
}

bool IsMostlyOffset(const Tensor& bias) {
  constexpr double kHarmless = 32;
  const std::vector<double> numbers = ReadElements<double>(bias);
  const auto count = static_cast<double>(numbers.size());
  const double mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / count;
  double squares = 0;
  for (const double number : numbers) squares += (number - mean) * (number - mean);
  return std::abs(mean) > kHarmless * std::max(std::sqrt(squares / count), 1.0);
}

// Behind such a bias, a learnt layer's result is no better than raw readings.
bool HasOffsetForBias(const Graph& graph) {
  constexpr int64_t kLargestBias = int64_t{16} << 20U;
  LoadStage stage(graph);
  SideTable<ValueId, bool> seen(graph.value_capacity());
  for (const NodeId id : AllNodes(graph)) {
    const Node& node = graph.node(id);
    const bool adds = graph.op(id).IsOnnx("Add") || graph.op(id).IsOnnx("Sub");
    const bool is_layer = Has(graph.traits(id), kCostly) || graph.op(id).IsOnnx("LayerNormalization");
    if (node.stage != Stage::kRun || (!adds && !is_layer)) continue;
    for (const ValueId bias : adds ? node.inputs : ValueList{node.input(2)}) {
      if (!bias || !IsKnownAtLoad(graph, bias) || std::exchange(seen[bias], true)) continue;
      const Type& type = graph.type(bias);
      if (!IsFloat(type.dtype) || !IsComputable(type.dtype) || !Product(*type.shape).IsAtLeast(2) ||
          type.byte_size() > kLargestBias)
        continue;
      if (const StatusOr<Tensor> tensor = stage.Take(bias); tensor.ok() && IsMostlyOffset(*tensor))
        return true;
    }
  }
  return false;
}

}  // namespace

std::vector<std::string_view> FindRefutedRewrites(const Graph& graph, const v1::CompileResult& result) {
  const auto has_fired = [&](std::string_view rewrite) {
    return std::ranges::any_of(result.rewrite_counts(),
                               [&](const v1::RewriteCount& count) { return count.rewrite() == rewrite; });
  };
  std::vector<std::string_view> refuted = {"batchnorm_into_layer", "scale_before_layer", "scale_into_layer"};
  if (std::ranges::none_of(refuted, has_fired) || !HasUnboundedScaledWeight(graph)) refuted.clear();
  if (has_fired("layer_norm") && result.pipeline() != kUnguardedPipeline && HasOffsetForBias(graph))
    refuted.emplace_back("layer_norm");
  return refuted;
}

}  // namespace graphkiln::client
