// Decides where a routine's memory comes from, and when it goes.
#pragma once

#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

// Takes routines that neither allocate nor free, and whose launches list each reuse that their kernel allows.
// Keeps the reuses that nothing could notice, allocates all other outputs, frees each variable after its
// last use, and says which views are tracked.
void PlanLifetimes(v1::Executable& executable);

}  // namespace graphkiln::executable
