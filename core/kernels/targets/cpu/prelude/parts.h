// The C that follows that for floats, in this order. Each part may use those before it.
// What would slow down every kernel's compiler is a macro `USE_...`, which a source names if it needs that.
#pragma once

#include <string_view>

namespace graphkiln::kernels::cpu {

std::string_view MathsPrelude();
std::string_view HalfPrelude();
std::string_view IntegerPrelude();
std::string_view GatherPrelude();
std::string_view RandomPrelude();

}  // namespace graphkiln::kernels::cpu
