// Reads types as ToString prints them.
#pragma once

#include <string_view>

#include "core/formats/text/scanner.h"
#include "core/ir/type.h"

namespace graphkiln::text {

// The one parser of dimensions.
StatusOr<Dim> ReadDim(Scanner& in);
StatusOr<Dim> ParseDim(std::string_view text);

// Such as "(cuda:0)", after the word that says what it names.
StatusOr<std::string> ReadConstantName(Scanner& in);

// An element type and, if one follows, a shape.
StatusOr<Type> ReadShapedType(Scanner& in);
// The same, and elements, strides and a device if they follow.
StatusOr<Type> ReadType(Scanner& in);

// The whole of `text` is one type. Empty text is the unknown type.
StatusOr<Type> ParseType(std::string_view text);

}  // namespace graphkiln::text
