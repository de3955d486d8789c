#include "core/formats/text/arguments.h"

#include "core/base/text.h"
#include "core/formats/text/literals.h"
#include "core/formats/text/types.h"
#include "core/ir/attribute.h"

namespace graphkiln::text {
namespace {

using Constant = Argument::Constant;

StatusOr<Argument> ReadSizeArgument(Scanner& in) {
  GK_RETURN_IF_ERROR(in.Expect("("));
  GK_ASSIGN_OR_RETURN(const Dim size, ReadDim(in));
  GK_RETURN_IF_ERROR(in.Expect(")"));
  return Argument::Size(size);
}

StatusOr<Argument> ReadSingleArgument(Scanner& in) {
  if (in.TryKeyword("none")) return Argument();
  if (in.TryMark("%")) return Argument{Argument::Input()};
  if (const bool is_true = in.TryKeyword("true"); is_true || in.TryKeyword("false")) return Argument{is_true};
  if (in.TryKeyword("size")) return ReadSizeArgument(in);
  for (size_t kind = 0; kind < Constant::kKindNames.size(); ++kind) {
    if (!in.TryKeyword(Constant::kKindNames.at(kind))) continue;
    GK_ASSIGN_OR_RETURN(std::string name, ReadConstantName(in));
    return Argument{Constant{static_cast<Constant::Kind>(kind), std::move(name)}};
  }
  if (in.Peek() == '"') {
    GK_ASSIGN_OR_RETURN(std::string text, in.QuotedString());
    return Argument{std::move(text)};
  }
  GK_ASSIGN_OR_RETURN(const Number number, ReadNumber(in));
  return std::visit([](auto content) { return Argument{content}; }, number);
}

StatusOr<Argument> ReadNestedArgument(Scanner& in, int depth) {
  if (!in.TryMark("[")) return ReadSingleArgument(in);
  if (depth == kMaxArgumentDepth)
    return Invalid("a list nests deeper than the limit of {}", kMaxArgumentDepth);
  Argument::List items;
  GK_RETURN_IF_ERROR(in.List("]", [&]() -> Status {
    GK_ASSIGN_OR_RETURN(items.emplace_back(), ReadNestedArgument(in, depth + 1));
    return OkStatus();
  }));
  return Argument{std::move(items)};
}

}  // namespace

std::string FormatArgument(const Argument& argument) {
  return std::visit(Overloaded{[](Argument::None) { return std::string("none"); },
                               [](Argument::Input) { return std::string("%"); },
                               [](bool flag) { return std::string(flag ? "true" : "false"); },
                               [](int64_t integer) { return std::to_string(integer); },
                               [](double real) { return FormatReal(real); },
                               [](const std::string& text) { return Quote(text); },
                               [](const Constant& constant) {
                                 return fmt::format(
                                     "{}({})", Constant::kKindNames.at(static_cast<size_t>(constant.kind)),
                                     constant.name);
                               },
                               [](const Dim& size) { return fmt::format("size({})", size.ToString()); },
                               [](const Argument::List& items) {
                                 std::string text;
                                 for (const Argument& item : items)
                                   text += (text.empty() ? "" : ", ") + FormatArgument(item);
                                 return '[' + text + ']';
                               }},
                    argument.value);
}

StatusOr<Argument> ReadArgument(Scanner& in) { return ReadNestedArgument(in, 0); }

}  // namespace graphkiln::text
