// What rewrites ask about the whole graph. Each answer is worked out on first use, and holds for one pass.
#pragma once

#include <optional>
#include <span>

#include "core/ir/graph.h"
#include "core/ops/analysis/sensitivity.h"

namespace graphkiln {

class Facts {
 public:
  // `nodes` are the graph's as the pass began, bodies first.
  Facts(const Graph& graph, std::span<const NodeId> nodes) : graph_(graph), nodes_(nodes) {}

  // kOther for what is not a constant.
  Fill FillOf(ValueId value);

  // Whether the sign of a zero in it could change a result of the graph by more than that.
  bool ZeroSignMatters(ValueId value);
  // The same for its last bit.
  bool RoundingGrows(ValueId value);
  // Whether it is a float on the way to a quantiser.
  bool IsQuantised(ValueId value);

  // The first value of that type, whose elements are all known; the first vector with that element. "None"
  // unless it comes before `reader`, which can then read it in place of its own inputs.
  ValueId EarlierValue(const Type& type, ValueId reader);
  ValueId EarlierVectorWith(const Dim& element, ValueId reader);

  // Where each part of a Split ends, or nothing. Each part asks, so `find` is called once for the node.
  template <typename Finder>
  const std::vector<int64_t>& EndsOfParts(NodeId split, Finder find) {
    const auto [entry, is_new] = ends_of_parts_.try_emplace(split);
    if (is_new) entry->second = find();
    return entry->second;
  }

 private:
  template <typename Key>
  using ByRegion = absl::flat_hash_map<std::pair<Key, RegionId>, ValueId>;

  void IndexSizes();
  template <typename Key>
  ValueId FindEarlier(const ByRegion<Key>& index, const Key& key, ValueId reader);

  const Graph& graph_;
  std::span<const NodeId> nodes_;
  SideTable<ValueId, std::optional<Fill>> fills_;
  std::optional<ValueSet> zero_sign_matters_;
  std::optional<ValueSet> rounding_grows_;
  std::optional<ValueSet> quantised_;
  absl::flat_hash_map<NodeId, std::vector<int64_t>> ends_of_parts_;
  bool has_indexed_sizes_ = false;
  SideTable<ValueId, uint32_t> places_;  // Of values with known elements, in the graph's order, from 1.
  ByRegion<Type> first_of_type_;
  ByRegion<Dim> first_with_element_;
};

}  // namespace graphkiln
