// Reads types as ToString prints them.
#pragma once

#include <string_view>

#include "core/formats/text/scanner.h"
#include "core/ir/type.h"

namespace graphkiln::text {

// An element type and, if one follows, a shape.
StatusOr<Type> ReadShapedType(Scanner& in);
// The same, and elements if they follow.
StatusOr<Type> ReadType(Scanner& in);

// The whole of `text` is one type. Empty text is the unknown type.
StatusOr<Type> ParseType(std::string_view text);

}  // namespace graphkiln::text
