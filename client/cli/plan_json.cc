#include "client/cli/plan_json.h"

#include "core/ir/search.h"
#include "core/kernels/ir/primitives.h"
#include "core/plan/planner.h"
#include "core/plan/timeline.h"
#include "core/plan/workload.h"

namespace graphkiln::cli {
namespace {

using planning::Allocation;
using planning::Halves;
using planning::Storage;
using planning::Workload;

constexpr int kPlanFileVersion = 1;

// By step and output.
using OffsetTable = absl::flat_hash_map<std::pair<uint32_t, uint32_t>, const Placement*>;

OffsetTable PlacesOf(const Plan& plan) {
  OffsetTable places;
  for (const Placement& placement : plan.placements) places[{placement.step, placement.output}] = &placement;
  return places;
}

Workload WorkloadOf(const Graph& graph, const ValueSizes& sizes, const Plan& plan) {
  std::vector<NodeId> nodes;
  nodes.reserve(plan.steps.size());
  for (const Step& step : plan.steps) nodes.push_back(step.node);
  return {graph, sizes, CostModel(), std::move(nodes), Halves::kOpen};
}

std::string_view LabelOf(const Graph& graph, const Node& node) {
  return node.name || node.outputs.empty() || !node.outputs[0] ? graph.text(node.name)
                                                               : graph.name(node.outputs[0]);
}

// A kernel goes by its primitives, so that a search finds them.
std::string OpLabelOf(const Graph& graph, NodeId id) {
  const auto* ops = graph.op(id).domain == kernels::kDomain
                        ? FindAttribute<std::string>(graph.node(id).attributes, "ops")
                        : nullptr;
  return ops ? fmt::format("kernel: {}", *ops) : graph.op(id).name;
}

// Each text once, since thousands of steps share an op, a scope or a type.
class TextTable {
 public:
  size_t operator()(std::string_view text) {
    const auto [entry, is_new] = numbers_.try_emplace(std::string(text), texts_.size());
    if (is_new) texts_.push_back(text);
    return entry->second;
  }
  Json Take() { return std::move(texts_); }

 private:
  absl::flat_hash_map<std::string, size_t> numbers_;
  Json texts_ = Json::array();
};

Json PageSteps(const client::Compiled& compiled, const ValueSizes& sizes, TextTable& texts) {
  const auto& [graph, plan, report] = compiled;
  const std::vector<TimeSpan> times = EstimateTimes(graph, sizes, plan);
  SideTable<NodeId, std::optional<size_t>> latest(graph.node_capacity());
  Json steps = Json::array();
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const NodeId id = plan.steps[i].node;
    const Node& node = graph.node(id);
    Json inputs = Json::array();
    const auto add_input = [&](NodeId producer) {
      if (producer && latest[producer]) inputs.push_back(*latest[producer]);
    };
    for (const ValueId input : node.inputs) add_input(input ? graph.value(input).producer : NodeId());
    if (inputs.empty()) add_input(graph.region(node.region).owner);
    const std::string_view scope = graph.text(node.scope);
    const bool has_output = !node.outputs.empty() && node.outputs[0];
    steps.push_back({texts(OpLabelOf(graph, id)), texts(LabelOf(graph, node)), texts(scope),
                     texts(LayerName(scope)), texts(graph.text(node.source)),
                     texts(has_output ? ToString(graph.type(node.outputs[0])) : ""), plan.steps[i].stream,
                     times[i].start, times[i].end, latest[id] ? 1 : 0, std::move(inputs)});
    latest[id] = i;
  }
  return steps;
}

}  // namespace

Json SummaryAsJson(const v1::PlanSummary& summary) {
  Json json = {{"unbounded_symbols", summary.unbounded_symbols()}};
  const google::protobuf::Descriptor& descriptor = *v1::PlanSummary::descriptor();
  for (int i = 0; i < descriptor.field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = descriptor.field(i);
    if (!field->is_repeated())
      json[field->name()] = v1::PlanSummary::GetReflection()->GetInt64(summary, field);
  }
  return json;
}

Json PlanAsJson(const client::Compiled& compiled) {
  const auto& [graph, plan, report] = compiled;
  const OffsetTable places = PlacesOf(plan);
  Json steps = Json::array();
  for (const Step& step : plan.steps) {
    const Node& node = graph.node(step.node);
    Json outputs = Json::array();
    for (const ValueId value : node.outputs) {
      const auto place = places.find({steps.size(), outputs.size()});
      Json& output = outputs.emplace_back(Json{{"name", value ? graph.name(value) : ""}});
      if (place != places.end())
        output.update({{"offset", place->second->offset}, {"bytes", place->second->bytes}});
    }
    steps.push_back({{"op", graph.op(step.node).qualified_name()},
                     {"name", graph.text(node.name)},
                     {"stream", step.stream},
                     {"after", Json::array()},
                     {"outputs", std::move(outputs)}});
  }
  for (const Wait& wait : plan.waits) steps[wait.step]["after"].push_back(wait.after);
  return {{"format", "graphkiln.plan"},
          {"version", kPlanFileVersion},
          {"bounds", plan.terms.bounds},
          {"alignment", plan.terms.alignment},
          {"summary", SummaryAsJson(report.response.result().plan().summary())},
          {"steps", std::move(steps)}};
}

Json TraceAsJson(const client::Compiled& compiled) {
  const auto& [graph, plan, report] = compiled;
  const ValueSizes sizes(graph, plan.terms.bounds);
  const std::vector<TimeSpan> times = EstimateTimes(graph, sizes, plan);
  const std::vector<bool> repeats = FindRepeats(graph, plan);
  const Workload workload = WorkloadOf(graph, sizes, plan);
  const auto in_microseconds = [](int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; };
  Json events = Json::array();
  const auto add = [&](std::string_view phase, std::string_view name, uint32_t stream, int64_t time,
                       const Json& more) {
    events.push_back(
        {{"ph", phase}, {"name", name}, {"pid", 1}, {"tid", stream + 1}, {"ts", in_microseconds(time)}});
    events.back().update(more);
  };
  add("M", "process_name", 0, 0, {{"args", {{"name", "graphkiln (estimated times)"}}}});
  uint32_t named_streams = 0;
  int64_t latest_start = 0;  // The bytes are those of the listed order, so their times must not go back.
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const auto [id, stream] = plan.steps[i];
    for (; named_streams <= stream; ++named_streams)
      add("M", "thread_name", named_streams, 0,
          {{"args", {{"name", fmt::format("stream {}", named_streams)}}}});
    const Node& node = graph.node(id);
    add("X", graph.op(id).qualified_name(), stream, times[i].start,
        {{"dur", in_microseconds(times[i].end - times[i].start)},
         {"cat", repeats[i] ? "recomputed" : "step"},
         {"args",
          {{"step", i},
           {"node", LabelOf(graph, node)},
           {"scope", graph.text(node.scope)},
           {"source", graph.text(node.source)}}}});
    latest_start = std::max(latest_start, times[i].start);
    add("C", "memory", 0, latest_start,
        {{"args", {{"bytes", plan.terms.reserved_bytes + workload.heights[i]}}}});
  }
  for (size_t i = 0; i < plan.waits.size(); ++i) {
    for (const auto& [phase, step] :
         {std::pair("s", plan.waits[i].after), std::pair("f", plan.waits[i].step)})
      add(phase, "wait", plan.steps[step].stream, times[step].start,
          {{"cat", "wait"}, {"id", i}, {"bp", "e"}});
  }
  return {{"traceEvents", std::move(events)}};
}

StatusOr<Json> PageDataAsJson(const client::Compiled& compiled, std::string_view title) {
  const auto& [graph, plan, report] = compiled;
  const ValueSizes sizes(graph, plan.terms.bounds);
  GK_ASSIGN_OR_RETURN(std::vector<NodeId> submitted, SubmittedOrder(graph));
  const Workload planned = WorkloadOf(graph, sizes, plan);
  const OffsetTable places = PlacesOf(plan);
  TextTable texts;
  Json tensors = Json::array();
  for (const Allocation& allocation : planned.allocations) {
    if (allocation.bytes == 0) continue;
    const Storage& storage = planned.storages[allocation.storage];
    const ValueId value = graph.node(plan.steps[allocation.step].node).outputs[allocation.output];
    const auto place = places.find({allocation.step, allocation.output});
    tensors.push_back({texts(graph.name(value)), allocation.step,
                       storage.is_returned ? plan.steps.size() - 1 : storage.last_step, allocation.bytes,
                       place == places.end() ? -1 : place->second->offset});
  }
  Json waits = Json::array();
  for (const Wait& wait : plan.waits) waits.push_back({wait.step, wait.after});
  Json passes = Json::array();
  for (const v1::PassRun& run : report.response.pass_runs())
    passes.push_back({run.pass_name(), run.microseconds()});
  passes.push_back({"planning", report.response.plan_microseconds()});
  Json unfused = Json::array();
  for (const v1::UnfusedCount& left : report.response.result().unfused_counts())
    unfused.push_back({fmt::format("{}: {}", left.op(), left.reason()), left.count()});
  const bool has_backward = planned.backward_start != planning::kNoIndex;
  return Json{
      {"title", title},
      {"summary", SummaryAsJson(report.response.result().plan().summary())},
      {"reserved", plan.terms.reserved_bytes},
      {"backwardStart", has_backward ? planned.tasks[planned.backward_start].first_step : plan.steps.size()},
      {"before", Workload(graph, sizes, CostModel(), std::move(submitted), Halves::kOpen).heights},
      {"after", planned.heights},
      {"steps", PageSteps(compiled, sizes, texts)},
      {"tensors", std::move(tensors)},
      {"waits", std::move(waits)},
      {"passes", std::move(passes)},
      {"unfused", std::move(unfused)},
      {"texts", texts.Take()}};
}

}  // namespace graphkiln::cli
