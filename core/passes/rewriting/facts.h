// What rewrites ask about the whole graph. Each answer is worked out on first use, and holds for one pass.
#pragma once

#include <optional>
#include <span>

#include "core/ir/graph.h"
#include "core/passes/sensitivity.h"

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

  // The first value of that type, whose elements are all known; the first vector with that element. "None"
  // unless it comes before `reader`, which can then read it in place of its own inputs.
  ValueId EarlierValue(const Type& type, ValueId reader);
  ValueId EarlierVectorWith(const Dim& element, ValueId reader);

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
  bool has_indexed_sizes_ = false;
  SideTable<ValueId, uint32_t> places_;  // Of values with known elements, in the graph's order, from 1.
  ByRegion<Type> first_of_type_;
  ByRegion<Dim> first_with_element_;
};

}  // namespace graphkiln
