#include "core/formats/text/literals.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.h"
#include "core/formats/text/types.h"

namespace graphkiln::text {
namespace {

constexpr auto kKeywords = std::to_array<std::string_view>({"_", "const", "load", "opset", "version"});

// Longer tensors print as bytes, which is shorter and faster.
constexpr size_t kMaxListedElements = 1024;

template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::string WithPoint(const std::string& digits) {
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

// Nothing if the list would not read back to the same bytes, as with NaN, which has many forms.
template <typename T>
std::optional<std::string> FormatElements(const Tensor& tensor) {
  const std::vector<T> elements = ReadElements<T>(tensor);
  if (std::ranges::any_of(elements, [](T element) { return std::isnan(element); })) return std::nullopt;
  if (MakeTensor(tensor.dtype, {}, elements).bytes != tensor.bytes) return std::nullopt;
  return fmt::format("{{{}}}", fmt::join(elements, ", "));
}

template <typename T>
Status ReadElementList(Scanner& in, Tensor& tensor) {
  std::vector<T> elements;
  GK_RETURN_IF_ERROR(in.List("}", [&]() -> Status {
    Scanner before = in;
    const std::optional<T> element = ParseWhole<T>(in.NumberText());
    if (!element) return before.Unexpected(fmt::format("a number of type {}", ToString(tensor.dtype)));
    elements.push_back(*element);
    return OkStatus();
  }));
  tensor = MakeTensor(tensor.dtype, tensor.shape, elements);
  if (IsIntegral(tensor.dtype) && ReadElements<T>(tensor) != elements) {
    return Invalid("a number does not fit the type {}", ToString(tensor.dtype));
  }
  return OkStatus();
}

Status ReadHexBytes(Scanner& in, Tensor& tensor) {
  GK_RETURN_IF_ERROR(in.Expect("("));
  GK_ASSIGN_OR_RETURN(const std::string hex, in.QuotedString());
  if (hex.size() % 2 != 0 || !std::ranges::all_of(hex, absl::ascii_isxdigit))
    return Invalid("bytes are pairs of hex digits");
  tensor.bytes = Bytes(absl::HexStringToBytes(hex));
  return in.Expect(")");
}

Status ReadWeight(Scanner& in, Tensor& tensor) {
  GK_RETURN_IF_ERROR(in.Expect("("));
  GK_ASSIGN_OR_RETURN(tensor.weight.emplace().id, ReadTag(in));
  if (in.TryMark(",")) {
    tensor.weight->fill = in.TryKeyword("zeros") ? Fill::kZeros : Fill::kOnes;
    if (tensor.weight->fill == Fill::kOnes && !in.TryKeyword("ones")) return in.Unexpected("zeros or ones");
  }
  return in.Expect(")");
}

Status ReadContent(Scanner& in, Tensor& tensor) {
  if (in.TryKeyword("weight")) return ReadWeight(in, tensor);
  if (in.TryKeyword("bytes")) return ReadHexBytes(in, tensor);
  if (!IsComputable(tensor.dtype)) return in.Unexpected("bytes(...) or weight(...)");
  GK_RETURN_IF_ERROR(in.Expect("{"));
  if (IsIntegral(tensor.dtype)) return ReadElementList<int64_t>(in, tensor);
  return tensor.dtype == DType::kF64 ? ReadElementList<double>(in, tensor)
                                     : ReadElementList<float>(in, tensor);
}

}  // namespace

std::string FormatName(std::string_view name) {
  const auto is_name = [&](std::string_view keyword) {
    return std::ranges::equal(name, keyword, {}, absl::ascii_tolower);
  };
  const bool bare =
      !name.empty() && std::ranges::all_of(name, IsWordChar) && std::ranges::none_of(kKeywords, is_name);
  return bare ? std::string(name) : Quote(name);
}

std::string FormatReal(double real) {
  std::string exact = WithPoint(fmt::format("{}", real));
  if (!(std::abs(real) <= std::numeric_limits<float>::max()) || static_cast<float>(real) != real)
    return exact;
  std::string narrow = WithPoint(fmt::format("{}", static_cast<float>(real))) + 'f';
  return narrow.size() < exact.size() ? narrow : exact;
}

StatusOr<Number> ReadNumber(Scanner& in) {
  Scanner before = in;
  const std::string_view text = in.NumberText();
  if (text.find_first_not_of("-0123456789") == std::string_view::npos) {
    if (const auto integer = ParseWhole<int64_t>(text)) return Number(*integer);
  } else if (const auto real = ParseWhole<double>(text)) {
    return Number(*real);
  } else if (const auto narrow = ParseWhole<float>(text.substr(0, text.size() - 1));
             narrow && text.ends_with('f')) {
    return Number(double{*narrow});
  }
  return before.Unexpected("a value");
}

StatusOr<uint32_t> ReadTag(Scanner& in) {
  GK_ASSIGN_OR_RETURN(const int64_t tag, in.Integer());
  if (!std::in_range<uint32_t>(tag)) return Invalid("{} does not fit 32 bits", tag);
  return static_cast<uint32_t>(tag);
}

std::string FormatTensor(const Tensor& tensor, size_t limit) {
  const std::string type = ToString(tensor.type());
  if (tensor.weight) {
    constexpr std::array kFacts = {"", ", zeros", ", ones"};
    return fmt::format("{} weight({}{})", type, tensor.weight->id,
                       kFacts[static_cast<size_t>(tensor.weight->fill)]);
  }
  if (tensor.bytes.size() > limit) return type + "{...}";
  std::optional<std::string> listed;
  if (IsIntegral(tensor.dtype) && tensor.count() <= kMaxListedElements) {
    listed = FormatElements<int64_t>(tensor);
  } else if (IsFloat(tensor.dtype) && tensor.count() <= kMaxListedElements) {
    listed = tensor.dtype == DType::kF64 ? FormatElements<double>(tensor) : FormatElements<float>(tensor);
  }
  if (listed) return type + *listed;
  const std::string_view bytes = tensor.bytes.view();
  return fmt::format("{} bytes(\"{}\")", type, absl::BytesToHexString({bytes.data(), bytes.size()}));
}

StatusOr<Tensor> ReadTensor(Scanner& in) {
  GK_ASSIGN_OR_RETURN(const Type type, ReadShapedType(in));
  if (!type.static_shape()) return Invalid("a tensor needs a shape of plain numbers, not {}", ToString(type));
  Tensor tensor{type.dtype, *type.static_shape()};
  GK_RETURN_IF_ERROR(ReadContent(in, tensor));
  if (const auto fault = FindFault(tensor)) return Invalid("{}", *fault);
  return tensor;
}

}  // namespace graphkiln::text
