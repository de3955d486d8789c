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
StatusOr<Graph> DecodeGraph(const Pieces& bytes, const OpRegistry& registry);

void ToProto(const Graph& graph, const Plan& plan, v1::Plan& proto);

// Gives a plan that has passed the checker.
StatusOr<Plan> FromProto(const v1::Plan& proto, const Graph& graph);

}  // namespace graphkiln
