#include "client/cpp/equal_weights.h"

#include "core/ir/search.h"

namespace graphkiln::client {
namespace {

// In pieces, so that a mapped weight is never in memory whole.
constexpr size_t kComparedAtOnce = size_t{4} << 20U;

Bytes PieceAt(const Bytes& bytes, size_t start) {
  return bytes.Slice(bytes.view().substr(start, kComparedAtOnce));
}

size_t HashOf(const Bytes& bytes) {
  size_t hash = 0;
  for (size_t start = 0; start < bytes.size(); start += kComparedAtOnce) {
    const Bytes piece = PieceAt(bytes, start);
    hash = hash * 31 + std::hash<std::string_view>()(piece.view());
    piece.ReleasePages();
  }
  return hash;
}

bool AreEqual(const Bytes& a, const Bytes& b) {
  bool are_equal = a.size() == b.size();
  for (size_t start = 0; are_equal && start < a.size(); start += kComparedAtOnce) {
    are_equal = PieceAt(a, start) == PieceAt(b, start);
    for (const Bytes* bytes : {&a, &b}) PieceAt(*bytes, start).ReleasePages();
  }
  return are_equal;
}

}  // namespace

size_t TensorIndex::FirstEqual(const Tensor& tensor, size_t tag) {
  constexpr size_t kSampleBytes = 64;
  if (tensor.weight) return tag;
  const auto [found, is_first] = groups_.try_emplace(
      {tensor.dtype, tensor.shape, std::string(tensor.bytes.view().substr(0, kSampleBytes))});
  tensor.bytes.ReleasePages();
  Group& group = found->second;
  if (is_first) return group.unhashed.emplace(Entry{tensor, tag}).tag;
  if (group.unhashed) {
    if (AreEqual(group.unhashed->tensor.bytes, tensor.bytes)) return group.unhashed->tag;
    group.by_hash.emplace(HashOf(group.unhashed->tensor.bytes), *group.unhashed);
    group.unhashed.reset();
  }
  const Entry& entry = group.by_hash.try_emplace(HashOf(tensor.bytes), Entry{tensor, tag}).first->second;
  return AreEqual(entry.tensor.bytes, tensor.bytes) ? entry.tag : tag;
}

uint32_t MergeEqualConstants(Graph& graph) {
  uint32_t merged = 0;
  for (const RegionId region : AllRegions(graph)) {
    TensorIndex index;
    for (const ValueId value : graph.region(region).constants) {
      if (IsUpdatedInPlace(graph, value)) continue;
      const ValueId first(index.FirstEqual(*graph.constant(value), value.index()));
      if (first == value || graph.value(value).is_result()) continue;
      graph.RedirectUses(value, first);
      graph.EraseConstant(value);
      ++merged;
    }
    graph.Reorder(region, graph.region(region).nodes);
  }
  return merged;
}

}  // namespace graphkiln::client
