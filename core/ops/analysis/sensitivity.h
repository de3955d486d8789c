// Where a difference that is harmless in itself could grow into a wrong result.
#pragma once

#include "core/ir/graph.h"

namespace graphkiln {

// Values of which something holds. One that is made later counts as one of them, if there are any.
class ValueSet {
 public:
  explicit ValueSet(const Graph& graph)
      : members_(graph.value_capacity()), known_values_(graph.value_capacity()) {}

  bool contains(ValueId value) const {
    return value.index() < known_values_ ? members_[value] : has_members_;
  }
  bool empty() const { return !has_members_; }
  // False if it was there already.
  bool Add(ValueId value) {
    has_members_ = true;
    return !std::exchange(members_[value], true);
  }

 private:
  SideTable<ValueId, bool> members_;
  size_t known_values_;
  bool has_members_ = false;
};

// x + 0 is x, except that it turns -0 into +0. The two compare equal, but 1 / x tells them apart.
ValueSet FindWhereZeroSignsMatter(const Graph& graph);

// What a quantiser, a whole number or a phase is computed from. A last bit there moves a step, or a turn.
ValueSet FindWhereRoundingGrows(const Graph& graph);

// The floats that a quantiser's input is computed from. A runtime's own optimiser must treat them as it did.
ValueSet FindWhatIsQuantised(const Graph& graph);

// Whether a runtime would newly find two ops side by side that it might merge, if the readers of `value` read
// `replacement`. It looks through an Identity, a Cast or a Dropout by itself.
bool WouldJoinComputations(const Graph& graph, ValueId value, ValueId replacement);

}  // namespace graphkiln
