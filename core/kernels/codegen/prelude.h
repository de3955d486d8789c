#pragma once

#include <string_view>

namespace graphkiln::kernels {

// The C that every kernel starts with, after a definition of LANES.
std::string_view Prelude();

}  // namespace graphkiln::kernels
