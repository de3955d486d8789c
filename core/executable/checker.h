// Checks an executable by playing it. It shares no code with what builds one, but for the table of sizes.
#pragma once

#include "core/base/status.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

//  1. Each position lies within its table, and each launch fits its kernel.
//  2. A variable gets one value, and is read only until it is freed. Each is freed or given back.
//  3. The backward routine takes only what the forward one had or gave, and then new tangents.
//  4. A step computes only with sizes whose symbols are at hand.
//  5. A kernel, a view or a library call reads only tensors that are known to have their layouts.
//  6. A view that reaches the job, or an op that may keep it, is tracked, unless this routine made its
//     memory and shows it in no other way.
//  7. An output reuses only memory that this routine made, that nothing else may hold, and that nothing reads
//     afterwards. It covers that memory exactly, and the kernel reads each element before it writes it.
//  8. A kernel writes no argument but an updated one, whose elements lie apart. It reads each element before
//     it writes it, and nothing reads the old value afterwards. An updated argument is conformed before it
//     is viewed, and lasts to the end.
//  9. No view or kernel provably reaches past the end of its tensor. The status is then OUT_OF_RANGE.
Status Check(const v1::Executable& executable);

}  // namespace graphkiln::executable
