// Joins primitives into kernels: first each with those that it reads from, which saves a write and a read,
// and then with those that read the same tensor, which saves a read.
//
// Each cluster stands at the place of one of its members, after all that it reads and before all that reads
// it. A join must keep that so, and therefore makes no cycle.
#include "core/kernels/ir/queries.h"
#include "core/kernels/passes/outlining.h"
#include "core/kernels/passes/passes.h"

namespace graphkiln::kernels {
namespace {

class Clusterer {
 public:
  Clusterer(Graph& graph, LoweringContext& context)
      : graph_(graph),
        context_(context),
        limits_(context.target->limits()),
        nodes_(graph.region(kMainRegion).nodes),
        clusters_(nodes_.size()),
        original_places_(graph.node_capacity()),
        places_(graph.node_capacity()),
        readers_(graph.value_capacity()) {
    for (size_t place = 0; place < nodes_.size(); ++place) {
      const NodeId id = nodes_[place];
      original_places_[id] = places_[id] = place;
      if (StartsBackward(graph, id)) backward_start_ = place;
      const Prim prim = PrimOf(graph, id);
      for (const ValueId input : graph.node(id).inputs) {
        if (input && prim != Prim::kView) readers_[RootOf(graph, input)].push_back(id);
      }
    }
    for (const ValueId result : graph.region(kMainRegion).results) is_result_[RootOf(graph, result)] = true;
  }

  bool Run() {
    // Twice, since what runs once for each row can join only after the row's reduction has.
    for (int round = 0; round < 2; ++round) ForEachCluster([&](size_t place) { return JoinProducer(place); });
    ForEachCluster([&](size_t place) { return JoinSibling(place); });

    SideTable<ValueId, bool> is_kept;
    for (const NodeId id : nodes_) {
      if (!IsFusible(PrimOf(graph_, id))) continue;
      const ValueId output = graph_.node(id).outputs[0];
      is_kept[output] = is_result_[output] || std::ranges::any_of(readers_[output], [&](NodeId reader) {
                          return places_[reader] != places_[id];
                        });
    }
    readers_ = Readers();
    // Views go last, and sorting brings each to its first reader. Where they stand, they might be too early.
    std::vector<NodeId> order = nodes_;
    std::ranges::stable_partition(order, [&](NodeId id) { return PrimOf(graph_, id) != Prim::kView; });
    graph_.Reorder(kMainRegion, std::move(order));
    Editor editor(graph_, context_);
    const bool has_kernels = editor.Sweep([&](NodeId id) {
      const std::unique_ptr<Cluster> cluster = std::move(clusters_[original_places_[id]]);
      if (!cluster) return;
      cluster->SortMembers([&](NodeId member) { return original_places_[member]; });
      ReplaceByKernel(editor, std::move(*cluster), limits_, [&](ValueId value) { return is_kept[value]; });
    });
    return has_kernels || graph_.region(kMainRegion).nodes != nodes_;
  }

 private:
  using Readers = SideTable<ValueId, absl::InlinedVector<NodeId, 4>>;

  // `join` gives the cluster's new place, or nothing once it is done with it. It looks at no later one, so a
  // primitive needs no cluster until it is reached.
  void ForEachCluster(const std::function<std::optional<size_t>(size_t)>& join) {
    for (size_t start = 0; start < nodes_.size() && !context_.stop.stop_requested(); ++start) {
      if (start == reached_ && IsFusible(PrimOf(graph_, nodes_[start])))
        clusters_[start] = std::make_unique<Cluster>(graph_, nodes_[start]);
      reached_ = std::max(reached_, start + 1);
      for (std::optional<size_t> place = start; place && clusters_[*place];) place = join(*place);
    }
  }

  std::vector<ValueId> InputsOf(size_t place) const {
    std::vector<ValueId> inputs;
    for (const Member& member : clusters_[place]->members()) {
      for (const Access& read : member.reads()) {
        const NodeId producer = graph_.value(read.buffer).producer;
        const bool is_outside =
            !producer || (places_[producer] != place && KindOf(PrimOf(graph_, producer)) != Kind::kLeaf);
        if (is_outside && std::ranges::count(inputs, read.buffer) == 0) inputs.push_back(read.buffer);
      }
    }
    return inputs;
  }

  std::optional<size_t> JoinProducer(size_t place) {
    for (const ValueId input : InputsOf(place)) {
      const NodeId producer = graph_.value(input).producer;
      if (const auto joined = producer ? TryJoin(places_[producer], place, input) : std::nullopt)
        return joined;
    }
    return std::nullopt;
  }

  std::optional<size_t> JoinSibling(size_t place) {
    const auto covers = [&](size_t at, ValueId buffer) {
      const AccessPattern* pattern = clusters_[at]->AccessTo(buffer);
      return pattern && pattern->moves_with_every_loop();
    };
    for (const ValueId input : InputsOf(place)) {
      if (!covers(place, input)) continue;
      const NodeId sibling = std::exchange(latest_readers_[input], clusters_[place]->members()[0].node);
      if (!sibling || places_[sibling] == place || !covers(places_[sibling], input)) continue;
      if (const auto joined = TryJoin(places_[sibling], place, input)) return joined;
    }
    return std::nullopt;
  }

  bool CanStandAt(size_t place, size_t first, size_t second) const {
    const auto is_inside = [&](NodeId id) { return places_[id] == first || places_[id] == second; };
    const auto is_ready = [&](const Access& read) {
      const NodeId producer = graph_.value(read.buffer).producer;
      return !producer || is_inside(producer) || places_[producer] < place ||
             KindOf(PrimOf(graph_, producer)) == Kind::kLeaf;
    };
    const auto can_wait = [&](NodeId reader) { return is_inside(reader) || places_[reader] > place; };
    return std::ranges::all_of(clusters_[place == first ? second : first]->members(),
                               [&](const Member& member) {
                                 return std::ranges::all_of(member.reads(), is_ready) &&
                                        std::ranges::all_of(readers_[member.write().buffer], can_wait);
                               });
  }

  // The accesses that move with every loop or by an index, and go to memory, as far as is known by now.
  static size_t CountStreams(const Cluster& cluster) {
    absl::flat_hash_set<ValueId> streams;
    for (const Member& member : cluster.members()) {
      for (const Access& read : member.reads()) {
        const AccessPattern& pattern = cluster.pattern(read);
        if (pattern.moves_with_every_loop() || !pattern.indexed_sizes.empty()) streams.insert(read.buffer);
      }
    }
    for (const Member& member : cluster.members()) {
      if (streams.erase(member.write().buffer) == 0) streams.insert(member.write().buffer);
    }
    return streams.size();
  }

  // 0 for none.
  int64_t SliceOf(std::span<const Member> members) const {
    int64_t slice = 0;
    for (const Member& member : members)
      slice = IntOr(graph_.node(member.node).attributes, kSliceAttribute, slice);
    return slice;
  }

  std::optional<size_t> TryJoin(size_t first, size_t second, ValueId shared) {
    if (!clusters_[first]) return std::nullopt;
    const std::vector<Member>& ours = clusters_[first]->members();
    const std::vector<Member>& theirs = clusters_[second]->members();
    const bool is_backward = first > backward_start_;
    if (ours.size() + theirs.size() > limits_.most_primitives || is_backward != (second > backward_start_) ||
        (!is_backward &&
         RecomputePolicyOf(graph_.node(ours[0].node)) != RecomputePolicyOf(graph_.node(theirs[0].node))))
      return std::nullopt;
    // One kernel that added up the results of all slices would hold them all at once.
    if (const auto [low, high] = std::minmax({SliceOf(ours), SliceOf(theirs)}); low > 0 && low != high)
      return std::nullopt;
    const size_t place = CanStandAt(std::max(first, second), first, second) ? std::max(first, second)
                                                                            : std::min(first, second);
    if (!CanStandAt(place, first, second)) return std::nullopt;
    std::optional<Cluster> joined = Cluster::Join(*clusters_[first], *clusters_[second], shared);
    if (!joined || CountStreams(*joined) > limits_.most_streams) return std::nullopt;
    clusters_[place == first ? second : first].reset();
    *clusters_[place] = *std::move(joined);
    for (const Member& member : clusters_[place]->members()) places_[member.node] = place;
    return place;
  }

  Graph& graph_;
  LoweringContext& context_;
  const FusionLimits limits_;
  const std::vector<NodeId> nodes_;
  std::vector<std::unique_ptr<Cluster>> clusters_;  // By place. Null where none stands.
  size_t reached_ = 0;
  size_t backward_start_ = SIZE_MAX;
  SideTable<NodeId, uint32_t> original_places_;
  SideTable<NodeId, uint32_t> places_;
  Readers readers_;  // Of buffers, through any views.
  SideTable<ValueId, NodeId> latest_readers_;
  SideTable<ValueId, bool> is_result_;
};

}  // namespace

StatusOr<bool> FormClusters(Graph& graph, LoweringContext& context) {
  return Clusterer(graph, context).Run();
}

}  // namespace graphkiln::kernels
