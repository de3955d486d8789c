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

// A norm's epsilon covers the rounding of an offset up to 1.
bool IsMostlyOffset(std::span<const double> numbers) {
  constexpr double kHarmlessDeviations = 32;
  const auto count = static_cast<double>(numbers.size());
  const double mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / count;
  double squares = 0;
  for (const double number : numbers) squares += (number - mean) * (number - mean);
  return numbers.size() > 1 &&
         std::abs(mean) > std::max(kHarmlessDeviations * std::sqrt(squares / count), 1.0);
}

bool HasRowOfOffsets(const Tensor& rows) {
  const std::vector<double> numbers = ReadElements<double>(rows);
  const size_t length = !rows.shape.empty() && rows.shape.back() > 1 ? rows.shape.back() : numbers.size();
  for (size_t start = 0; start < numbers.size(); start += length) {
    if (IsMostlyOffset(std::span(numbers).subspan(start, length))) return true;
  }
  return false;
}

// Such as an average, which gives every channel the same share of an offset in its input.
bool PassesOffsets(const Tensor& weight, bool has_channels_first) {
  constexpr double kLargeOffset = 1e5;
  const std::vector<double> numbers = ReadElements<double>(weight);
  if (numbers.empty() || weight.shape.size() < 2) return false;
  std::vector<double> sums(has_channels_first ? weight.shape.front() : weight.shape.back());
  for (size_t i = 0; i < numbers.size(); ++i)
    sums[has_channels_first ? i / (numbers.size() / sums.size()) : i % sums.size()] +=
        kLargeOffset * numbers[i];
  return IsMostlyOffset(sums);
}

// Finds the weights behind each norm that leave its input no better than raw readings.
class OffsetFinder {
 public:
  explicit OffsetFinder(const Graph& graph) : graph_(graph), stage_(graph) {}

  bool FindsAny() {
    ValueList worklist;
    for (const NodeId id : AllNodes(graph_)) {
      if (IsNorm(id)) worklist.push_back(graph_.node(id).input(0));
    }
    SideTable<NodeId, bool> seen;
    while (!worklist.empty()) {
      const NodeId id = worklist.back() ? graph_.value(worklist.back()).producer : NodeId();
      worklist.pop_back();
      if (!id || graph_.node(id).stage != Stage::kRun || std::exchange(seen[id], true)) continue;
      if (GivesOffsets(id)) return true;
      if (!IsLayer(id)) std::ranges::copy(graph_.node(id).inputs, std::back_inserter(worklist));
    }
    return false;
  }

 private:
  bool IsNorm(NodeId id) const { return graph_.op(id).IsOnnx("LayerNormalization"); }
  bool IsLayer(NodeId id) const { return IsNorm(id) || Has(graph_.traits(id), kCostly); }

  bool GivesOffsets(NodeId id) {
    const Node& node = graph_.node(id);
    const Op& op = graph_.op(id);
    const auto is_offset = [&](ValueId value) {
      const std::optional<Tensor> tensor = Read(value);
      return tensor && HasRowOfOffsets(*tensor);
    };
    if (op.IsOnnx("Add") || op.IsOnnx("Sub") || op.IsOnnx("Concat") || op.IsOnnx("Gather"))
      return std::ranges::any_of(node.inputs, is_offset);
    if (!IsLayer(id)) return false;
    const std::optional<Tensor> weight = IsNorm(id) ? std::nullopt : Read(node.input(1));
    const bool has_channels_first = op.IsOnnx("Conv") || IntOr(node.attributes, "transB", 0) != 0;
    return is_offset(node.input(2)) || (weight && PassesOffsets(*weight, has_channels_first));
  }

  // The load stage gives each value once.
  std::optional<Tensor> Read(ValueId value) {
    const auto [entry, is_new] = read_.try_emplace(value);
    if (is_new) entry->second = Take(value);
    return entry->second;
  }

  // Nothing for a large one that has both signs, as a learnt one does.
  std::optional<Tensor> Take(ValueId value) {
    constexpr int64_t kSmallBytes = int64_t{64} << 10U;
    if (!value || !IsKnownAtLoad(graph_, value)) return std::nullopt;
    const DType dtype = graph_.type(value).dtype;
    if (!IsFloat(dtype) || !IsComputable(dtype)) return std::nullopt;
    // A large one that is computed is not worth computing twice.
    const bool is_small = graph_.type(value).byte_size() <= kSmallBytes;
    if (!is_small && graph_.constant(value) == nullptr) return std::nullopt;
    StatusOr<Tensor> tensor = is_small ? stage_.Take(value) : *graph_.constant(value);
    if (!tensor.ok() || std::cmp_not_equal(tensor->bytes.view().size(), *graph_.type(value).byte_size()) ||
        (!is_small && HasBothSigns(*tensor)))
      return std::nullopt;
    return *std::move(tensor);
  }

  // It stops at the first that differs. The sign is in each element's last byte.
  static bool HasBothSigns(const Tensor& tensor) {
    const std::string_view bytes = tensor.bytes.view();
    const size_t width = BitWidth(tensor.dtype) / 8;
    const auto is_negative = [&](size_t at) { return static_cast<signed char>(bytes[at]) < 0; };
    for (size_t at = width - 1; at < bytes.size(); at += width) {
      if (is_negative(at) != is_negative(width - 1)) return true;
    }
    return false;
  }

  const Graph& graph_;
  LoadStage stage_;
  absl::flat_hash_map<ValueId, std::optional<Tensor>> read_;
};

}  // namespace

std::vector<std::string_view> FindRefutedRewrites(const Graph& graph, const v1::CompileResult& result) {
  const auto has_fired = [&](std::string_view rewrite) {
    return std::ranges::any_of(result.rewrite_counts(),
                               [&](const v1::RewriteCount& count) { return count.rewrite() == rewrite; });
  };
  std::vector<std::string_view> refuted = {"batchnorm_into_layer", "scale_before_layer", "scale_into_layer"};
  if (std::ranges::none_of(refuted, has_fired) || !HasUnboundedScaledWeight(graph)) refuted.clear();
  if (has_fired("layer_norm") && result.pipeline() != kUnguardedPipeline && OffsetFinder(graph).FindsAny())
    refuted.emplace_back("layer_norm");
  return refuted;
}

}  // namespace graphkiln::client
