#include "core/ir/attribute.h"

#include <algorithm>

#include <re2/re2.h>

namespace graphkiln {
namespace {

template <typename T>
std::optional<AttributeValue> AsListOf(const Argument::List& items) {
  std::vector<T> plain;
  for (const Argument& item : items) {
    if (!item.as<T>()) return std::nullopt;
    plain.push_back(*item.as<T>());
  }
  return plain;
}

std::optional<Argument> FindArgument(const Attributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? std::nullopt : AsArgument(found->value);
}

template <typename T>
concept PlainArgument = std::same_as<T, int64_t> || std::same_as<T, double> || std::same_as<T, std::string>;

}  // namespace

Dim Argument::size() const {
  if (as<int64_t>()) return *as<int64_t>();
  return as<Dim>() ? *as<Dim>() : Dim();
}

bool IsConstantName(std::string_view name) {
  static const RE2 kName("[a-z][a-z0-9_]{0,31}(:[0-9]{1,4})?");
  return RE2::FullMatch({name.data(), name.size()}, kName);
}

AttributeValue AsAttribute(Argument argument) {
  if (argument.as<int64_t>()) return *argument.as<int64_t>();
  if (argument.as<double>()) return *argument.as<double>();
  if (argument.as<std::string>()) return *argument.as<std::string>();
  if (const auto* items = argument.as<Argument::List>()) {
    for (const auto as_list : {AsListOf<int64_t>, AsListOf<double>, AsListOf<std::string>}) {
      if (std::optional<AttributeValue> list = as_list(*items)) return *std::move(list);
    }
  }
  return argument;
}

std::optional<Argument> AsArgument(const AttributeValue& value) {
  using Found = std::optional<Argument>;
  return std::visit(Overloaded{[](const Argument& argument) -> Found { return argument; },
                               []<PlainArgument T>(const T& plain) -> Found { return Argument{plain}; },
                               []<PlainArgument T>(const std::vector<T>& plain) -> Found {
                                 Argument::List items;
                                 for (const T& item : plain) items.push_back({item});
                                 return Argument{std::move(items)};
                               },
                               [](const auto&) -> Found { return std::nullopt; }},
                    value);
}

AttributeValue SizeAttribute(const Dim& size) { return AsAttribute(Argument::Size(size)); }

AttributeValue SizesAttribute(const Dims& sizes) {
  Argument::List items(sizes.size());
  std::ranges::transform(sizes, items.begin(), Argument::Size);
  return AsAttribute({std::move(items)});
}

Dim SizeOf(const Attributes& attributes, std::string_view name) {
  return FindArgument(attributes, name).value_or(Argument()).size();
}

Dims SizesOf(const Attributes& attributes, std::string_view name) {
  const Argument list = FindArgument(attributes, name).value_or(Argument());
  Dims sizes;
  if (const auto* items = list.as<Argument::List>())
    std::ranges::transform(*items, std::back_inserter(sizes), &Argument::size);
  return sizes;
}

}  // namespace graphkiln
