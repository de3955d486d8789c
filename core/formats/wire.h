// Graphs and plans to and from their graphkiln.v1 messages.
#pragma once

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plan/plan.h"

namespace graphkiln {

namespace v1 {
class Graph;
class Plan;
}  // namespace v1

void ToProto(const Graph& graph, v1::Graph& proto);

// Gives a verified graph.
StatusOr<Graph> FromProto(const v1::Graph& proto, const OpRegistry& registry);

void ToProto(const Graph& graph, const Plan& plan, v1::Plan& proto);

// Gives a plan that has passed the checker.
StatusOr<Plan> FromProto(const v1::Plan& proto, const Graph& graph);

}  // namespace graphkiln
