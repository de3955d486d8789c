// An executable as text for people to read: its steps, and then each kernel's loop nest and source.
#pragma once

#include <string>

#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

// It has passed the checker.
std::string Print(const v1::Executable& executable);

}  // namespace graphkiln::executable
