// The text form of a graph. docs/text-form.md has its grammar.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

inline constexpr int kTextVersion = 2;

// ParseText gives the same graph back.
std::string PrintText(const Graph& graph);

// One line for people to read: regions and long values are left out.
std::string PrintNode(const Graph& graph, NodeId node);

// Gives a verified graph.
StatusOr<Graph> ParseText(std::string_view text, const OpRegistry& registry);

}  // namespace graphkiln
