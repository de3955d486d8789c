// Names, numbers and tensors in the text form, both ways.
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "core/formats/text/scanner.h"
#include "core/ir/tensor.h"

namespace graphkiln::text {

// Bare where that reads back as a name, otherwise quoted.
std::string FormatName(std::string_view name);

// Reads back to the same double, and never looks like an integer. "0.1f" is the float nearest to 0.1.
std::string FormatReal(double real);

using Number = std::variant<int64_t, double>;
StatusOr<Number> ReadNumber(Scanner& in);
// The id of a weight, an origin or an opaque attribute.
StatusOr<uint32_t> ReadTag(Scanner& in);

// "f32[2]{1.0, 2.5}", `u4[3] bytes("2103")` or "f32[64] weight(7)". Past `limit` bytes, "f32[64]{...}".
std::string FormatTensor(const Tensor& tensor, size_t limit);
StatusOr<Tensor> ReadTensor(Scanner& in);

}  // namespace graphkiln::text
