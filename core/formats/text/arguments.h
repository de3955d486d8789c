// The typed arguments of PyTorch's ops in the text form, both ways.
#pragma once

#include "core/formats/text/scanner.h"
#include "core/ir/argument.h"

namespace graphkiln::text {

// Such as `none`, `true`, `%`, `dtype(f32)` or `[size(2*n), 8]`.
std::string FormatArgument(const Argument& argument);
StatusOr<Argument> ReadArgument(Scanner& in);

}  // namespace graphkiln::text
