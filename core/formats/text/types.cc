#include "core/formats/text/types.h"

#include <absl/strings/ascii.h>

#include "core/base/text.h"
#include "core/ir/argument.h"

namespace graphkiln::text {
namespace {

constexpr int kMaxDimNesting = 64;

StatusOr<Dim> ReadSum(Scanner& in, int nesting);

StatusOr<Dim> ReadQuotient(Scanner& in, int nesting) {
  GK_ASSIGN_OR_RETURN(const Dim dividend, ReadSum(in, nesting + 1));
  GK_RETURN_IF_ERROR(in.Expect(","));
  GK_ASSIGN_OR_RETURN(const int64_t divisor, in.Integer());
  if (divisor < 1) return Invalid("div needs a positive divisor");
  GK_RETURN_IF_ERROR(in.Expect(")"));
  return dividend.FloorDiv(divisor);
}

StatusOr<Dim> ReadFactor(Scanner& in, int nesting) {
  if (in.TryMark("?")) return Dim();
  if (Scanner ahead = in;
      absl::ascii_isdigit(in.Peek()) || (ahead.TryMark("-") && absl::ascii_isdigit(ahead.Peek()))) {
    GK_ASSIGN_OR_RETURN(const int64_t number, in.Integer());
    return Dim(number);
  }
  const int64_t sign = in.TryMark("-") ? -1 : 1;
  if (in.PeekWord().empty() && in.Peek() != '"') return in.Unexpected("a dimension");
  GK_ASSIGN_OR_RETURN(const std::string name, in.Name());
  if (name != "div" || !in.TryMark("(")) return Dim::Symbol(name) * sign;
  GK_ASSIGN_OR_RETURN(const Dim quotient, ReadQuotient(in, nesting));
  return quotient * sign;
}

StatusOr<Dim> ReadSum(Scanner& in, int nesting) {
  if (nesting > kMaxDimNesting)
    return Invalid("a dimension nests deeper than the limit of {}", kMaxDimNesting);
  Dim sum = 0;
  do {
    Dim product = 1;
    do {
      GK_ASSIGN_OR_RETURN(const Dim factor, ReadFactor(in, nesting));
      product = product * factor;
    } while (in.TryMark("*"));
    sum = sum.Is(0) ? product : sum + product;
  } while (in.TryMark("+") || in.Peek() == '-');
  return sum;
}

Status ReadDims(Scanner& in, std::string_view close, Dims& dims) {
  return in.List(close, [&]() -> Status {
    if (dims.size() == kMaxRank) return Invalid("the rank is over the limit of {}", kMaxRank);
    GK_ASSIGN_OR_RETURN(Dim dim, ReadSum(in, 0));
    dims.push_back(std::move(dim));
    return OkStatus();
  });
}

}  // namespace

StatusOr<Dim> ReadDim(Scanner& in) { return ReadSum(in, 0); }

StatusOr<Dim> ParseDim(std::string_view text) {
  Scanner in(text);
  StatusOr<Dim> dim = ReadDim(in);
  if (dim.ok() && !in.AtEnd()) dim = in.Unexpected("the end of the size");
  return At("in the size " + Cite(text), std::move(dim));
}

StatusOr<std::string> ReadConstantName(Scanner& in) {
  GK_RETURN_IF_ERROR(in.Expect("("));
  Scanner before = in;
  std::string name = absl::AsciiStrToLower(std::string(in.Word()));
  if (in.TryMark(":")) name.append(":").append(in.Word());
  if (!IsConstantName(name)) return before.Unexpected("a name such as f32, cuda:0 or channels_last");
  GK_RETURN_IF_ERROR(in.Expect(")"));
  return name;
}

StatusOr<Type> ReadShapedType(Scanner& in) {
  Type type;
  if (!in.TryMark("?")) {
    const std::optional<DType> dtype = ParseDType(absl::AsciiStrToLower(std::string(in.PeekWord())));
    if (!dtype) return in.Unexpected("an element type such as f32, i64 or bool");
    in.Word();
    type.dtype = *dtype;
  }
  if (in.TryMark("[")) GK_RETURN_IF_ERROR(ReadDims(in, "]", type.shape.emplace()));
  return type;
}

StatusOr<Type> ReadType(Scanner& in) {
  GK_ASSIGN_OR_RETURN(Type type, ReadShapedType(in));
  if (in.TryMark("{")) GK_RETURN_IF_ERROR(ReadDims(in, "}", type.elements.emplace()));
  if (in.TryKeyword("strides")) {
    GK_RETURN_IF_ERROR(in.Expect("["));
    GK_RETURN_IF_ERROR(ReadDims(in, "]", type.strides.emplace()));
  }
  if (in.TryKeyword("device")) {
    GK_ASSIGN_OR_RETURN(type.device, ReadConstantName(in));
    if (type.device == "cpu") type.device.clear();
  }
  return type;
}

StatusOr<Type> ParseType(std::string_view text) {
  if (text.empty()) return Type();
  Scanner in(text);
  StatusOr<Type> type = ReadType(in);
  if (type.ok() && !in.AtEnd()) type = in.Unexpected("the end of the type");
  return type.ok() ? type : At("in the type " + Cite(text), type.status());
}

}  // namespace graphkiln::text
