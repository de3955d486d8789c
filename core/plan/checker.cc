#include "core/plan/checker.h"

#include <optional>

#include "core/base/text.h"

namespace graphkiln {
namespace {

class Player {
 public:
  Player(const Graph& graph, const Plan& plan)
      : graph_(graph), steps_(plan.steps), stream_of_(graph.node_capacity()) {}

  Status Play() {
    for (const Step& step : steps_) {
      if (step.node.index() >= graph_.node_capacity() || graph_.node(step.node).erased) {
        return Internal("a step names a node that the graph does not have");
      }
    }
    GK_RETURN_IF_ERROR(PlayRegion(kMainRegion));
    if (next_ < steps_.size())
      return Internal("{} runs outside its region", Describe(graph_, steps_[next_].node));
    size_t effects_seen = 0;
    return CheckEffects(kMainRegion, effects_seen);
  }

 private:
  Status PlayRegion(RegionId region) {
    while (next_ < steps_.size() && graph_.node(steps_[next_].node).region == region) {
      GK_RETURN_IF_ERROR(PlayStep(steps_[next_++]));
    }
    for (const ValueId result : graph_.region(region).results) {
      if (const NodeId producer = RunStageProducer(result); producer && !stream_of_[producer]) {
        return Internal("the result {} is not computed", Cite(graph_.name(result)));
      }
    }
    return OkStatus();
  }

  Status PlayStep(const Step& step) {
    const Node& node = graph_.node(step.node);
    if (node.stage != Stage::kRun)
      return Internal("{} belongs to the load stage", Describe(graph_, step.node));
    if (stream_of_[step.node]) return Internal("{} runs twice", Describe(graph_, step.node));
    for (const ValueId input : node.inputs) {
      const NodeId producer = RunStageProducer(input);
      if (producer && stream_of_[producer] != step.stream) {
        return Internal("{} runs before {} is ready on its stream", Describe(graph_, step.node),
                        Cite(graph_.name(input)));
      }
    }
    if (HasEffects(graph_.traits(step.node))) effects_.push_back(step);
    for (const RegionId body : RegionsOf(node)) GK_RETURN_IF_ERROR(PlayRegion(body));
    stream_of_[step.node] = step.stream;
    return OkStatus();
  }

  Status CheckEffects(RegionId region, size_t& seen) const {
    for (const NodeId node : graph_.region(region).nodes) {
      if (HasEffects(graph_.traits(node))) {
        if (seen == effects_.size() || effects_[seen].node != node ||
            effects_[seen].stream != effects_[0].stream) {
          return Internal("{} has effects, but is left out or out of order", Describe(graph_, node));
        }
        ++seen;
      }
      for (const RegionId body : RegionsOf(graph_.node(node))) GK_RETURN_IF_ERROR(CheckEffects(body, seen));
    }
    return OkStatus();
  }

  NodeId RunStageProducer(ValueId value) const {
    const NodeId producer = value ? graph_.value(value).producer : NodeId();
    return producer && graph_.node(producer).stage == Stage::kRun ? producer : NodeId();
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  size_t next_ = 0;
  SideTable<NodeId, std::optional<uint32_t>> stream_of_;  // Set once the node has run.
  std::vector<Step> effects_;
};

}  // namespace

Status CheckPlan(const Graph& graph, const Plan& plan) {
  return At("the plan is wrong", Player(graph, plan).Play());
}

}  // namespace graphkiln
