// What an Einsum's equation says.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/ir/op_call.h"

namespace graphkiln::ops {

// A label for each axis. Those under "..." are negative, and count from the right.
struct Equation {
  std::vector<std::vector<int>> inputs;
  std::vector<int> output;
};

// For the call's first `inputs` inputs. Nothing if a rank is unknown, or the text does not fit them.
std::optional<Equation> ParseEquation(std::string text, const OpCall& call, size_t inputs = kMany);

}  // namespace graphkiln::ops
