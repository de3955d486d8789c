#include "core/formats/wire.h"
#include "core/ir/search.h"
#include "core/plan/checker.h"
#include "graphkiln/v1/graph.pb.h"

namespace graphkiln {
namespace {

void WriteSummary(const PlanSummary& summary, v1::PlanSummary& proto) {
  proto.set_peak_bytes(summary.peak_bytes);
  proto.set_peak_lower_bound_bytes(summary.peak_lower_bound_bytes);
  proto.set_submitted_peak_bytes(summary.submitted_peak_bytes);
  proto.set_saved_bytes(summary.saved_bytes);
  proto.set_arena_bytes(summary.arena_bytes);
  proto.set_arena_lower_bound_bytes(summary.arena_lower_bound_bytes);
  proto.set_recomputed_steps(summary.recomputed_steps);
  proto.set_unsized_values(summary.unsized_values);
  proto.mutable_unbounded_symbols()->Add(summary.unbounded_symbols.begin(), summary.unbounded_symbols.end());
  proto.set_estimated_nanoseconds(summary.estimated_nanoseconds);
  proto.set_serial_nanoseconds(summary.serial_nanoseconds);
  proto.set_recomputation_nanoseconds(summary.recomputation_nanoseconds);
}

PlanSummary ReadSummary(const v1::PlanSummary& proto) {
  return {.peak_bytes = proto.peak_bytes(),
          .peak_lower_bound_bytes = proto.peak_lower_bound_bytes(),
          .submitted_peak_bytes = proto.submitted_peak_bytes(),
          .saved_bytes = proto.saved_bytes(),
          .arena_bytes = proto.arena_bytes(),
          .arena_lower_bound_bytes = proto.arena_lower_bound_bytes(),
          .recomputed_steps = proto.recomputed_steps(),
          .unsized_values = proto.unsized_values(),
          .unbounded_symbols = {proto.unbounded_symbols().begin(), proto.unbounded_symbols().end()},
          .estimated_nanoseconds = proto.estimated_nanoseconds(),
          .serial_nanoseconds = proto.serial_nanoseconds(),
          .recomputation_nanoseconds = proto.recomputation_nanoseconds()};
}

int64_t Saturated(uint64_t number) { return static_cast<int64_t>(std::min<uint64_t>(number, INT64_MAX)); }

}  // namespace

void ToProto(const Graph& graph, const Plan& plan, v1::Plan& proto) {
  SideTable<NodeId, uint32_t> numbers(graph.node_capacity());
  uint32_t next = 0;
  for (const NodeId node : AllNodes(graph)) numbers[node] = next++;
  for (const Step& step : plan.steps) {
    proto.add_order(numbers[step.node]);
    proto.add_streams(step.stream);
  }
  for (const Wait& wait : plan.waits) {
    v1::Plan::Wait& entry = *proto.add_waits();
    entry.set_step(wait.step);
    entry.set_after(wait.after);
  }
  for (const Placement& placement : plan.placements) {
    v1::Plan::Placement& entry = *proto.add_placements();
    entry.set_step(placement.step);
    entry.set_output(placement.output);
    entry.set_offset(placement.offset);
    entry.set_bytes(placement.bytes);
  }
  WriteSummary(plan.summary, *proto.mutable_summary());
  for (const auto& [symbol, most] : plan.terms.bounds) {
    v1::Bound& entry = *proto.add_bounds();
    entry.set_symbol(symbol);
    entry.set_most(most);
  }
  proto.set_alignment(plan.terms.alignment);
  proto.set_reserved_bytes(plan.terms.reserved_bytes);
}

StatusOr<Plan> FromProto(const v1::Plan& proto, const Graph& graph) {
  if (proto.order_size() != proto.streams_size())
    return Internal("the plan's order and streams differ in length");
  const std::vector<NodeId> nodes = AllNodes(graph);
  Plan plan{.terms = {.alignment = Saturated(proto.alignment()),
                      .reserved_bytes = Saturated(proto.reserved_bytes())},
            .summary = ReadSummary(proto.summary())};
  for (int i = 0; i < proto.order_size(); ++i) {
    plan.steps.push_back(
        {proto.order(i) < nodes.size() ? nodes[proto.order(i)] : NodeId(), proto.streams(i)});
  }
  for (const v1::Plan::Wait& wait : proto.waits()) plan.waits.push_back({wait.step(), wait.after()});
  for (const v1::Plan::Placement& entry : proto.placements())
    plan.placements.push_back(
        {entry.step(), entry.output(), Saturated(entry.offset()), Saturated(entry.bytes())});
  for (const v1::Bound& bound : proto.bounds()) plan.terms.bounds[bound.symbol()] = Saturated(bound.most());
  GK_RETURN_IF_ERROR(CheckPlan(graph, plan));
  return plan;
}

}  // namespace graphkiln
