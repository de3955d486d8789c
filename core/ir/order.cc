#include "core/ir/order.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

constexpr size_t kMaxCycleNodesListed = 100;

// A depth-first search with its stack on the heap.
class Sorter {
 public:
  // `nodes` are those to put in order. They include everything that they read from.
  Sorter(const Graph& graph, const std::vector<NodeId>& nodes)
      : graph_(graph), states_(graph.node_capacity()) {
    for (const NodeId id : nodes) {
      states_[id] = State::kWaiting;
      if (!graph.has_bodies()) continue;
      const Node& node = graph.node(id);
      for (const ValueId input : node.inputs) NoteCapture(node.region, input);
      for (const RegionId body : RegionsOf(node)) {
        for (const ValueId result : graph.region(body).results) NoteCapture(body, result);
      }
    }
  }

  StatusOr<std::vector<NodeId>> Sort(RegionId region) {
    std::vector<NodeId> order;
    for (const NodeId root : graph_.region(region).nodes) {
      if (states_[root] == State::kWaiting) Open(root);
      while (!stack_.empty()) {
        const NodeId node = stack_.back().node;
        const std::optional<ValueId> needed = Dependency(node, stack_.back().next_dependency++);
        if (!needed) {
          states_[node] = State::kDone;
          order.push_back(node);
          stack_.pop_back();
          continue;
        }
        const NodeId producer = *needed ? graph_.value(*needed).producer : NodeId();
        if (!producer || graph_.node(producer).region != region) continue;
        if (states_[producer] == State::kOpen) return CycleThrough(producer);
        if (states_[producer] == State::kWaiting) Open(producer);
      }
    }
    return order;
  }

 private:
  enum class State : uint8_t { kLeftOut, kWaiting, kOpen, kDone };
  struct Frame {
    NodeId node;
    uint32_t next_dependency = 0;
  };

  // A value that a body reads from outside is a dependency of the owner that stands beside its producer.
  void NoteCapture(RegionId reader, ValueId value) {
    if (!value || reader == kMainRegion || !graph_.value(value).producer) return;
    NodeId owner;
    for (RegionId region = reader; region && region != graph_.value(value).region;
         region = graph_.parent(region)) {
      owner = graph_.region(region).owner;
    }
    if (owner) captures_[owner].push_back(value);
  }

  std::optional<ValueId> Dependency(NodeId node, size_t index) const {
    const ValueList& inputs = graph_.node(node).inputs;
    if (index < inputs.size()) return inputs[index];
    const auto captured = captures_.find(node);
    if (captured == captures_.end() || index - inputs.size() == captured->second.size()) return std::nullopt;
    return captured->second[index - inputs.size()];
  }

  void Open(NodeId node) {
    states_[node] = State::kOpen;
    stack_.push_back({node});
  }

  std::string Label(NodeId id) const {
    const Node& node = graph_.node(id);
    const auto* const output =
        std::ranges::find_if(node.outputs, [](ValueId value) { return static_cast<bool>(value); });
    return Cite(node.name || output == node.outputs.end() ? graph_.text(node.name) : graph_.name(*output));
  }

  // Each frame reads from the one above it, so data flows down the stack.
  Status CycleThrough(NodeId first) const {
    const size_t size = stack_.end() - std::ranges::find(stack_, first, &Frame::node);
    std::string path = Label(first);
    for (size_t i = 1; i < std::min(size, kMaxCycleNodesListed); ++i)
      path += " -> " + Label(stack_[stack_.size() - i].node);
    if (size > kMaxCycleNodesListed) path += fmt::format(" -> ({} more)", size - kMaxCycleNodesListed);
    return Invalid("the graph has a cycle of {} node{}: {} -> {}", size, size == 1 ? "" : "s", path,
                   Label(first));
  }

  const Graph& graph_;
  SideTable<NodeId, State> states_;
  absl::flat_hash_map<NodeId, std::vector<ValueId>> captures_;
  std::vector<Frame> stack_;
};

Status AppendInOrder(const Graph& graph, Sorter& sorter, RegionId region, std::vector<NodeId>& all) {
  GK_ASSIGN_OR_RETURN(const std::vector<NodeId> order, sorter.Sort(region));
  for (const NodeId id : order) {
    all.push_back(id);
    if (!graph.has_bodies()) continue;
    for (const RegionId body : RegionsOf(graph.node(id)))
      GK_RETURN_IF_ERROR(AppendInOrder(graph, sorter, body, all));
  }
  return OkStatus();
}

}  // namespace

SideTable<NodeId, bool> FindLiveNodes(const Graph& graph) {
  SideTable<NodeId, bool> live(graph.node_capacity());
  std::vector<NodeId> worklist;
  const auto keep = [&](NodeId id) {
    if (id && !std::exchange(live[id], true)) worklist.push_back(id);
  };
  const auto keep_producers = [&](std::span<const ValueId> values) {
    for (const ValueId value : values) {
      if (value) keep(graph.value(value).producer);
    }
  };

  keep_producers(graph.region(kMainRegion).results);
  for (const NodeId id : AllNodes(graph)) {
    if (HasEffects(graph.traits(id))) keep(id);
  }
  while (!worklist.empty()) {
    const Node& node = graph.node(worklist.back());
    worklist.pop_back();
    keep(graph.region(node.region).owner);
    keep_producers(node.inputs);
    for (const RegionId body : RegionsOf(node)) keep_producers(graph.region(body).results);
  }
  return live;
}

StatusOr<std::vector<NodeId>> TopologicalOrder(const Graph& graph) {
  const SideTable<NodeId, bool> live = FindLiveNodes(graph);
  std::vector<NodeId> nodes = AllNodes(graph);
  std::erase_if(nodes, [&](NodeId id) { return !live[id]; });
  Sorter sorter(graph, nodes);
  nodes.clear();
  GK_RETURN_IF_ERROR(AppendInOrder(graph, sorter, kMainRegion, nodes));
  return nodes;
}

Status SortNodes(Graph& graph) {
  Sorter sorter(graph, AllNodes(graph));
  for (const RegionId region : AllRegions(graph)) {
    GK_ASSIGN_OR_RETURN(std::vector<NodeId> order, sorter.Sort(region));
    graph.Reorder(region, std::move(order));
  }
  return OkStatus();
}

}  // namespace graphkiln
