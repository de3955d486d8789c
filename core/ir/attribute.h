// The named constants of a node.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/ids.h"
#include "core/ir/argument.h"
#include "core/ir/tensor.h"

namespace graphkiln {

using RegionId = Id<struct RegionTag>;

// Stands in for a value that only the client knows. Nothing may be assumed of it, not even that two are
// equal.
struct OpaqueAttribute {
  uint32_t id = 0;

  friend bool operator==(const OpaqueAttribute&, const OpaqueAttribute&) = default;
};

using AttributeValue =
    std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                 std::vector<std::string>, Tensor, std::vector<RegionId>, OpaqueAttribute, Argument>;

struct Attribute {
  std::string name;
  AttributeValue value;

  friend bool operator==(const Attribute&, const Attribute&) = default;
};

using Attributes = std::vector<Attribute>;

// Null if the attribute is absent or holds another kind.
template <typename T>
const T* FindAttribute(const Attributes& attributes, std::string_view name) {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return std::get_if<T>(&attribute.value);
  }
  return nullptr;
}

template <typename T>
T AttributeOr(const Attributes& attributes, std::string_view name, const T& fallback) {
  const T* found = FindAttribute<T>(attributes, name);
  return found ? *found : fallback;
}

inline int64_t IntOr(const Attributes& attributes, std::string_view name, int64_t fallback) {
  return AttributeOr(attributes, name, fallback);
}

// A number, a text or a list of one of those has a kind of its own, so that each value has one form.
AttributeValue AsAttribute(Argument argument);
// Nothing for a tensor, a region or an opaque value.
std::optional<Argument> AsArgument(const AttributeValue& value);

AttributeValue SizeAttribute(const Dim& size);
AttributeValue SizesAttribute(const Dims& sizes);
// Unknown, or empty, if the attribute is absent or holds something else.
Dim SizeOf(const Attributes& attributes, std::string_view name);
Dims SizesOf(const Attributes& attributes, std::string_view name);

// For std::visit: a lambda for each kind.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace graphkiln
