// A Reshape with -1 takes any input, and may put a changed size on the wrong axis: [1,-1] makes one long row
// of a batch. This follows varying axes through reshapes, and knows each by its old and its new size.
#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/ir/graph.h"

namespace graphkiln::client {

// One value's shape, at the old sizes of the inputs and at the new. Both have one rank.
struct ShapePair {
  Dims before;
  Dims now;
};

class ReshapedAxes {
 public:
  // `graph` gives numbers for symbolic sizes.
  explicit ReshapedAxes(const Graph& graph) : graph_(graph) {}

  // For every value with an axis that varies, in order, and after Follow.
  void Note(const Dims& before, const Dims& now);

  // False if the reshape may mean something else at the new sizes. With `has_fixed_target`, nothing in its
  // target is computed from them.
  bool Follow(const ShapePair& from, const ShapePair& to, bool has_fixed_target);

  bool WasVaryingSize(int64_t size) const { return old_sizes_.contains(static_cast<double>(size)); }

 private:
  struct Extent;
  struct Axis;
  // Of a varying axis, which reshapes may have merged with others.
  struct Parts {
    double varying = 1;  // The old size, without the factors that stay.
    bool had_length_one = false;
  };

  std::vector<Axis> AxesOf(const ShapePair& shapes) const;
  Parts PartsOf(const Axis& axis) const;
  void NoteParts(const Axis& axis, const Parts& parts);
  void NoteMerged(const Axis& result, const std::vector<Axis>& sources);
  bool KeepsItsPlace(const Axis& fixed, const std::vector<Axis>& sources, bool has_fixed_target) const;
  bool HidesLengthOne(const std::vector<Axis>& sources, const std::vector<Axis>& results) const;

  const Graph& graph_;
  std::map<std::pair<double, double>, Parts> parts_;
  std::set<double> old_sizes_;  // Of the varying parts.
};

}  // namespace graphkiln::client
