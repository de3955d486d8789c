// What a Transpose does, for its inference and for the passes that rewrite it.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "core/ir/op_call.h"

namespace graphkiln::ops {

template <typename T>
std::vector<T> Permuted(const std::vector<T>& items, const std::vector<int64_t>& permutation) {
  std::vector<T> permuted;
  permuted.reserve(items.size());
  for (const int64_t from : permutation) permuted.push_back(items[from]);
  return permuted;
}

inline std::vector<int64_t> Inverse(const std::vector<int64_t>& permutation) {
  std::vector<int64_t> inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

// Output axis i is input axis permutation[i]. Nothing if that is unknown, or is no permutation.
inline std::optional<std::vector<int64_t>> PermutationOf(const OpCall& transpose) {
  const std::optional<size_t> rank = transpose.type(0).rank();
  const auto* stated = FindAttribute<std::vector<int64_t>>(transpose.attributes(), "perm");
  if (stated == nullptr && !rank) return std::nullopt;
  std::vector<int64_t> reversed(rank ? *rank : std::min(stated->size(), kMaxRank));
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (stated == nullptr) return reversed;
  return !stated->empty() && std::ranges::is_permutation(*stated, reversed) ? std::optional(*stated)
                                                                            : std::nullopt;
}

}  // namespace graphkiln::ops
