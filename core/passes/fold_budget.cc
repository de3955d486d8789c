#include "core/passes/fold_budget.h"

#include <algorithm>

#include "core/ir/search.h"

namespace graphkiln {
namespace {

constexpr int64_t kFreeBytes = 128;
constexpr int64_t kLeastGrowth = int64_t{64} * 1024;
constexpr int64_t kGrowthDivisor = 20;
constexpr int64_t kMostGrowth = int64_t{1} << 40U;
constexpr int64_t kLargestComputedResult = int64_t{4} << 20U;

int64_t DefaultGrowth(const Graph& graph) {
  int64_t bytes = 0;
  const auto add = [&](const Tensor& tensor) {
    bytes = std::min(bytes + StoredBytes(tensor.type()), kMostGrowth);
  };
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId constant : graph.region(region).constants) add(*graph.constant(constant));
    for (const NodeId node : graph.region(region).nodes) {
      for (const Attribute& attribute : graph.node(node).attributes) {
        if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) add(*tensor);
      }
    }
  }
  return std::max(kLeastGrowth, bytes / kGrowthDivisor);
}

}  // namespace

FoldBudget::FoldBudget(const Graph& graph, std::optional<int64_t> growth)
    : growth_left_(std::min(growth ? *growth : DefaultGrowth(graph), kMostGrowth)) {}

bool FoldBudget::TryGrow(int64_t added, int64_t freed) {
  const int64_t growth = added - freed;
  if (added > kFreeBytes && growth > 0 && growth > growth_left_) return false;
  if (added > kFreeBytes || growth < -kFreeBytes) growth_left_ = std::min(growth_left_ - growth, kMostGrowth);
  return true;
}

bool FoldBudget::TryCompute(int64_t bytes, size_t sweeps) {
  if (bytes <= kFreeBytes) return true;
  if (bytes > kLargestComputedResult) return false;
  const int64_t work = bytes * static_cast<int64_t>(sweeps);
  if (work > work_left_) return false;
  work_left_ -= work;
  return true;
}

int64_t StoredBytes(const Type& type) { return std::min(type.byte_size().value_or(0), kMostGrowth); }

int64_t BytesFreed(const Graph& graph, ValueId value, int64_t readers) {
  constexpr int64_t kMostCounted = 256;
  if (!value || graph.value(value).is_result() || graph.value(value).use_count > kMostCounted) return 0;
  graph.ForEachUse(value,
                   [&](NodeId user, size_t) { readers -= graph.node(user).stage == Stage::kRun ? 1 : 0; });
  return readers == 0 ? StoredBytes(graph.type(value)) : 0;
}

}  // namespace graphkiln
