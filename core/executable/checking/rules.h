// The parts of the checker. Rules are numbered as in checker.h.
#pragma once

#include "core/base/status.h"
#include "core/ir/dim.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

// Rule 1. The other parts rely on it.
Status CheckPositions(const v1::Executable& executable);

// The last sentence of rule 7. `dims` are the executable's sizes.
bool OverwritesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                       const v1::Launch::Reuse& reuse);

// What rule 8 asks of the kernel, and of the argument's layout.
bool UpdatesExactly(const v1::Executable& executable, const Dims& dims, const v1::Launch& launch,
                    const v1::Launch::Update& update);

// Rule 9.
Status CheckReach(const v1::Executable& executable, const Dims& dims);

// Calls visit(position) for each size among a call's arguments.
void ForEachSize(const v1::Call& call, const std::function<void(uint32_t)>& visit);

}  // namespace graphkiln::executable
