// Finds what an option names.
#pragma once

#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ir/graph.h"

namespace graphkiln::client {

inline Status NoSuch(std::string_view noun, std::string_view name,
                     const std::vector<std::string_view>& names) {
  if (names.empty()) return Invalid("the model has no {}", noun);
  return Invalid("the model has no {} named {}; did you mean {}?", noun, Cite(name),
                 Cite(Nearest(name, names)));
}

inline StatusOr<ValueId> FindNamed(const Graph& graph, const std::vector<ValueId>& values,
                                   std::string_view noun, std::string_view name) {
  std::vector<std::string_view> names;
  for (const ValueId value : values) {
    if (names.emplace_back(graph.name(value)) == name) return value;
  }
  return NoSuch(noun, name, names);
}

}  // namespace graphkiln::client
