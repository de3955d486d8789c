#include "core/passes/rewriting/facts.h"

#include <algorithm>

namespace graphkiln {

Fill Facts::FillOf(ValueId value) {
  if (graph_.constant(value) == nullptr) return Fill::kOther;
  std::optional<Fill>& fill = fills_[value];
  if (!fill) fill = graphkiln::FillOf(*graph_.constant(value));
  return *fill;
}

bool Facts::ZeroSignMatters(ValueId value) {
  if (!zero_sign_matters_) zero_sign_matters_ = FindWhereZeroSignsMatter(graph_);
  return zero_sign_matters_->contains(value);
}

bool Facts::RoundingGrows(ValueId value) {
  if (!rounding_grows_) rounding_grows_ = FindWhereRoundingGrows(graph_);
  return rounding_grows_->contains(value);
}

bool Facts::IsQuantised(ValueId value) {
  if (!quantised_) quantised_ = FindWhatIsQuantised(graph_);
  return quantised_->contains(value);
}

void Facts::IndexSizes() {
  has_indexed_sizes_ = true;
  uint32_t place = 0;
  for (const NodeId id : nodes_) {
    const Node& node = graph_.node(id);
    for (const ValueId output : node.outputs) {
      if (!output || !graph_.type(output).elements) continue;
      const Type& type = graph_.type(output);
      places_[output] = ++place;
      if (std::ranges::all_of(*type.elements, &Dim::known))
        first_of_type_.try_emplace({type, node.region}, output);
      if (type.dtype != DType::kI64 || type.rank() != 1) continue;
      for (const Dim& element : *type.elements) {
        if (element.known()) first_with_element_.try_emplace({element, node.region}, output);
      }
    }
  }
}

template <typename Key>
ValueId Facts::FindEarlier(const ByRegion<Key>& index, const Key& key, ValueId reader) {
  if (!has_indexed_sizes_) IndexSizes();
  ValueId earliest;
  for (RegionId region = graph_.value(reader).region; region; region = graph_.parent(region)) {
    const auto found = index.find({key, region});
    if (found != index.end() && graph_.value(found->second).producer &&
        std::as_const(places_)[found->second] < std::as_const(places_)[reader])
      earliest = found->second;
  }
  return earliest;
}

ValueId Facts::EarlierValue(const Type& type, ValueId reader) {
  return FindEarlier(first_of_type_, type, reader);
}

ValueId Facts::EarlierVectorWith(const Dim& element, ValueId reader) {
  return FindEarlier(first_with_element_, element, reader);
}

}  // namespace graphkiln
