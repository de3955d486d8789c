#include "core/plan/checking/playback.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/plan/guarded_inputs.h"

namespace graphkiln::checking {
namespace {

class Player {
 public:
  Player(const Graph& graph, const Plan& plan)
      : graph_(graph), plan_(plan), nodes_(graph.node_capacity()), latest_(graph.value_capacity()) {}

  StatusOr<Playback> Play() {
    for (const Step& step : plan_.steps) {
      if (step.node.index() >= graph_.node_capacity() || graph_.node(step.node).erased)
        return Internal("a step names a node that the graph does not have");
      if (step.stream >= kMaxStreams) return Internal("stream {} is past the limit", step.stream);
      log_.streams.push_back(step.stream);
      log_.stream_count = std::max(log_.stream_count, step.stream + 1);
    }
    RankNodes(kMainRegion);
    GK_RETURN_IF_ERROR(WindClocks());
    GK_RETURN_IF_ERROR(PlayRegion(kMainRegion, 0));
    if (next_ < plan_.steps.size()) return Internal("{} runs outside its region", Name(next_));
    if (effects_played_ < effects_.size()) return EffectMissing();
    for (const ValueId result : graph_.region(kMainRegion).results) log_.results.push_back(*Find(result));
    for (uint32_t id = 0; id < log_.instances.size(); ++id) log_.instances[id].group = GroupOf(id);
    return std::move(log_);
  }

 private:
  struct NodeState {
    uint32_t rank = 0;
    bool has_run = false;
  };

  std::string Name(uint32_t step) const { return Describe(graph_, plan_.steps[step].node); }
  bool IsMain(uint32_t step) const { return graph_.node(plan_.steps[step].node).region == kMainRegion; }
  Status EffectMissing() const {
    return Internal("{} has effects, but is left out or out of order",
                    Describe(graph_, effects_[effects_played_]));
  }

  void RankNodes(RegionId region) {
    for (const NodeId id : graph_.region(region).nodes) {
      nodes_[id].rank = ++ranked_;
      if (HasEffects(graph_.traits(id))) effects_.push_back(id);
      if (!graph_.has_bodies()) continue;
      for (const RegionId body : RegionsOf(graph_.node(id))) RankNodes(body);
    }
  }

  Status WindClocks() {
    const size_t count = log_.stream_count;
    std::vector<uint32_t> now(count * count);  // A clock for each stream.
    std::vector<uint32_t> ends(plan_.steps.size());
    auto wait = plan_.waits.begin();
    for (uint32_t step = 0, main_step = 0; step < plan_.steps.size(); ++step) {
      const std::span<uint32_t> clock(&now[log_.streams[step] * count], count);
      for (; wait != plan_.waits.end() && wait->step == step; ++wait) {
        if (wait->after >= step || !IsMain(step) || !IsMain(wait->after))
          return Internal("{} waits for what is no earlier step of the main region", Name(step));
        std::ranges::transform(clock, std::span(log_.clocks).subspan(wait->after * count, count),
                               clock.begin(), std::ranges::max);
        clock[log_.streams[wait->after]] = std::max(clock[log_.streams[wait->after]], ends[wait->after]);
      }
      log_.clocks.insert(log_.clocks.end(), clock.begin(), clock.end());
      if (IsMain(step)) main_step = step;
      if (log_.streams[step] != log_.streams[main_step])
        return Internal("{} is not on its owner's stream", Name(step));
      clock[log_.streams[step]] = ends[main_step] = step + 1;
    }
    return wait == plan_.waits.end() ? OkStatus() : Internal("a wait is out of order, or names no step");
  }

  Status PlayRegion(RegionId region, uint32_t owner) {
    for (uint32_t last_rank = 0;
         next_ < plan_.steps.size() && graph_.node(plan_.steps[next_].node).region == region;) {
      const uint32_t rank = nodes_[plan_.steps[next_].node].rank;
      if (region != kMainRegion && rank <= std::exchange(last_rank, rank))
        return Internal("{} runs out of its body's order", Name(next_));
      log_.ranks.push_back(region == kMainRegion ? rank : log_.ranks[owner]);
      GK_RETURN_IF_ERROR(PlayStep(next_++));
    }
    for (const ValueId result : graph_.region(region).results) {
      if (!Find(result)) return Internal("the result {} is not computed", Cite(graph_.name(result)));
    }
    return OkStatus();
  }

  Status PlayStep(uint32_t step) {
    const NodeId id = plan_.steps[step].node;
    const Node& node = graph_.node(id);
    const Traits traits = graph_.traits(id);
    const std::vector<RegionId> bodies = graph_.has_bodies() ? RegionsOf(node) : std::vector<RegionId>();
    if (node.stage != Stage::kRun) return Internal("{} belongs to the load stage", Name(step));
    if (std::exchange(nodes_[id].has_run, true) && (HasEffects(traits) || !bodies.empty()))
      return Internal("{} runs too often", Name(step));
    if (HasEffects(traits)) {
      if (effects_[effects_played_] != id || (effects_played_ > 0 && !log_.IsBefore(last_effect_, step)))
        return EffectMissing();
      ++effects_played_;
      last_effect_ = step;
    }
    const size_t first_touch = log_.touches.size();
    GK_RETURN_IF_ERROR(ReadInputs(step));
    const size_t first_output = log_.instances.size();
    DefineOutputs(step, first_touch);
    const size_t end_of_outputs = log_.instances.size();
    if (!bodies.empty()) GK_RETURN_IF_ERROR(PlayBodies(step, bodies, first_touch));
    for (size_t i = first_output; i < end_of_outputs; ++i) latest_[log_.instances[i].value] = i;
    return OkStatus();
  }

  Status PlayBodies(uint32_t step, std::span<const RegionId> bodies, size_t first_touch) {
    for (const RegionId body : bodies) GK_RETURN_IF_ERROR(PlayRegion(body, step));
    for (const RegionId body : bodies) {
      for (const ValueId result : graph_.region(body).results) {
        const std::optional<uint32_t> made_at = log_.instances[*Find(result)].step;
        if (made_at && *made_at < step && !log_.IsBefore(*made_at, step)) return NotReady(step, result);
        log_.touches.push_back({*Find(result), next_ - 1, next_ - 1});
      }
    }
    const RegionId around = graph_.node(plan_.steps[step].node).region;
    for (Touch& touch : std::span(log_.touches).subspan(first_touch)) {
      if (touch.step == step || graph_.value(log_.instances[touch.instance].value).region == around)
        touch.until = next_ - 1;
    }
    return OkStatus();
  }

  Status NotReady(uint32_t step, ValueId value) const {
    return Internal("{} runs before {} is ready on its stream", Name(step), Cite(graph_.name(value)));
  }

  Status ReadInputs(uint32_t step) {
    const Node& node = graph_.node(plan_.steps[step].node);
    const Traits traits = graph_.traits(plan_.steps[step].node);
    const OpDef* def = graph_.op(node.op).def;
    const std::set<int64_t> guarded = GuardedInputsOf(graph_, plan_.steps[step].node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i]) continue;
      const std::optional<uint32_t> input = Find(node.inputs[i]);
      const std::optional<uint32_t> made_at = input ? log_.instances[*input].step : std::nullopt;
      if (!input || (made_at && !log_.IsBefore(*made_at, step))) return NotReady(step, node.inputs[i]);
      const bool writes =
          Has(traits, kWritesInput)
              ? (i == 0 || !Has(traits, kOnlyFirstInput)) && !guarded.contains(static_cast<int64_t>(i))
              : def != nullptr && node.outputs.size() > 1 && def->updated.contains(i);
      log_.touches.push_back({*input, step, step, writes ? Touch::Kind::kWrite : Touch::Kind::kRead});
    }
    return OkStatus();
  }

  void DefineOutputs(uint32_t step, size_t first_touch) {
    const Node& node = graph_.node(plan_.steps[step].node);
    const Traits traits = graph_.traits(plan_.steps[step].node);
    size_t viewed = Has(traits, kView) ? log_.touches.size() - first_touch : 0;
    if (Has(traits, kOnlyFirstInput) && viewed > 0) viewed = node.inputs[0] ? 1 : 0;
    const uint32_t source = viewed > 0 ? log_.touches[first_touch].instance : 0;
    for (size_t i = 1; i < viewed; ++i) Merge(source, log_.touches[first_touch + i].instance);
    for (const ValueId output : node.outputs) {
      if (!output) continue;
      const uint32_t id = Add(output, step);
      log_.touches.push_back({id, step, step, Touch::Kind::kDefine});
      if (viewed == 0) continue;
      Merge(source, id);
      log_.instances[id].is_view = Has(traits, kPure) || Has(traits, kOnlyFirstInput);
      if (log_.instances[id].is_view && Has(traits, kReshapes))
        log_.instances[id].reshaped = log_.instances[source].reshaped;
    }
  }

  uint32_t Add(ValueId value, std::optional<uint32_t> step) {
    const auto id = static_cast<uint32_t>(log_.instances.size());
    log_.instances.push_back({.value = value, .step = step, .group = id, .reshaped = id});
    return id;
  }

  // Nothing for a value that a step has yet to give.
  std::optional<uint32_t> Find(ValueId value) {
    const NodeId producer = graph_.value(value).producer;
    if (!latest_[value] && (!producer || graph_.node(producer).stage != Stage::kRun))
      latest_[value] = Add(value, std::nullopt);
    return latest_[value];
  }

  uint32_t GroupOf(uint32_t id) {
    uint32_t root = id;
    while (log_.instances[root].group != root) root = log_.instances[root].group;
    while (id != root) id = std::exchange(log_.instances[id].group, root);
    return root;
  }

  void Merge(uint32_t a, uint32_t b) { log_.instances[GroupOf(b)].group = GroupOf(a); }

  const Graph& graph_;
  const Plan& plan_;
  Playback log_;
  uint32_t next_ = 0;
  uint32_t ranked_ = 0;
  SideTable<NodeId, NodeState> nodes_;
  SideTable<ValueId, std::optional<uint32_t>> latest_;
  std::vector<NodeId> effects_;  // In the graph's order.
  size_t effects_played_ = 0;
  uint32_t last_effect_ = 0;
};

}  // namespace

StatusOr<Playback> Play(const Graph& graph, const Plan& plan) { return Player(graph, plan).Play(); }

}  // namespace graphkiln::checking
