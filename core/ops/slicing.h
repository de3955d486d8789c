// What a Slice and a Pad do, for their inference and for the passes that rewrite them.
#pragma once

#include <optional>
#include <vector>

#include "core/ir/op_call.h"

namespace graphkiln::ops {

// What a Slice is told to take along one axis.
struct Cut {
  size_t axis = 0;
  Dim start;
  Dim end;
  int64_t step = 1;
};

// Nothing if the rank, the axes or the steps are unknown, or an axis is cut twice.
StatusOr<std::optional<std::vector<Cut>>> CutsOf(const OpCall& slice);

// What it then takes. `first` is known where the axis's length and the bounds are constants.
struct Run {
  Dim count;
  std::optional<int64_t> first;
  int64_t step = 1;
};
Run RunOf(const Cut& cut, const Dim& length);

// What a Pad adds before each axis, and then what it adds after each. Nothing if that is unknown.
StatusOr<std::optional<Dims>> PadsOf(const OpCall& pad);

}  // namespace graphkiln::ops
