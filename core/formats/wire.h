// Graphs and plans to and from their graphkiln.v1 messages.
#pragma once

#include "core/base/status.h"
#include "core/formats/fields.h"
#include "core/ir/graph.h"
#include "core/plan/plan.h"

namespace graphkiln {

namespace v1 {

class Plan;
}  // namespace v1

// A serialised graphkiln.v1.Graph. One graph always gives the same bytes.
std::string EncodeGraph(const Graph& graph);

// Gives a verified graph.
StatusOr<Graph> DecodeGraph(const Pieces& bytes, const OpRegistry& registry,
                            const std::stop_token& stop = {});

// RESOURCE_EXHAUSTED past `max_nodes` nodes, or kPartsPerNode times as many inputs, outputs, constants and
// attributes. It takes no memory, and stops at the limit.
inline constexpr size_t kPartsPerNode = 16;
Status CheckGraphSize(const Pieces& bytes, size_t max_nodes);

void ToProto(const Graph& graph, const Plan& plan, v1::Plan& proto);

// Gives a plan that has passed the checker.
StatusOr<Plan> FromProto(const v1::Plan& proto, const Graph& graph);

}  // namespace graphkiln
