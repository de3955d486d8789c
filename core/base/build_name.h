#pragma once

#include <string>

namespace graphkiln {

// Such as "graphkiln/0.1.0+3f9c2a71d0be": the version, and the start of the id that the linker gave this
// program.
const std::string& BuildName();

}  // namespace graphkiln
