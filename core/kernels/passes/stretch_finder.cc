// A stretch starts at a product that widens its rows. It takes in all that makes or reads a wide value, and
// then all that lies on a way from one member to another, such as the statistics of a norm.
#include "core/kernels/passes/stretch_finder.h"

#include <ranges>

#include "core/ir/search.h"
#include "core/kernels/ir/queries.h"
#include "core/passes/shared_memory.h"

namespace graphkiln::kernels {
namespace {

constexpr double kLeastWidening = 2;
// Beside a product's result, a value of at most this share is narrow.
constexpr double kNarrowShare = 0.25;
constexpr double kMostSlices = 8;
constexpr double kLeastRowsInSlice = 16;
constexpr double kLeastElementsInSlice = 1 << 17;
// Each slice reads all the weights, and makes a gradient for them. A thinner one would save little more.
constexpr double kLeastShareOfWeight = 0.5;
// From a half's first member to its last, in nodes. It bounds the work for a stretch that is given up.
constexpr size_t kLongestHalf = 4096;

double ElementsIn(const Graph& graph, ValueId value) {
  return graph.Estimate(Product(ShapeOf(graph, value)));
}

struct MainOrder {
  explicit MainOrder(const Graph& graph) : nodes(graph.region(kMainRegion).nodes) {
    for (size_t place = 0; place < nodes.size(); ++place) {
      places[nodes[place]] = place;
      if (StartsBackward(graph, nodes[place])) backward_start = std::min(backward_start, place);
    }
  }

  size_t HalfOf(NodeId id) const { return places[id] > backward_start ? 1 : 0; }
  // From the first of those to the last.
  std::span<const NodeId> Around(std::span<const NodeId> sorted) const {
    if (sorted.empty()) return {};
    return std::span(nodes).first(places[sorted.back()] + 1).subspan(places[sorted.front()]);
  }

  const std::vector<NodeId>& nodes;
  SideTable<NodeId, size_t> places;
  size_t backward_start = SIZE_MAX;
};

class StretchGrower {
 public:
  // A value with more elements than `narrow` is wide.
  StretchGrower(const Graph& graph, const MainOrder& order, const SharedMemory& memory, double narrow)
      : graph_(graph), order_(order), memory_(memory), narrow_(narrow) {}

  bool GrowFrom(NodeId product) {
    const Dims& shape = ShapeOf(graph_, graph_.node(product).outputs[0]);
    const int64_t axis = std::ssize(shape) - 2;
    stretch_.row_count = shape[axis];
    if (!Admit(product, 0, {axis, axis + 1})) return false;
    do {
      if (!TakeInWideValues() ||
          !std::ranges::all_of(stretch_.halves, [&](auto& half) { return Close(half); }))
        return false;
    } while (!unvisited_.empty());
    return std::ranges::all_of(stretch_.rows,
                               [&](const auto& member) { return AgreesOnRows(member.first); }) &&
           std::ranges::all_of(stretch_.halves, [&](const auto& half) { return CanWait(half); }) &&
           ChooseSlices();
  }

  Stretch& stretch() { return stretch_; }

 private:
  bool IsMember(NodeId id) const { return stretch_.rows.contains(id); }

  // Views of an input, of a number or of a narrow value take no memory of their own.
  bool IsWide(ValueId value) const {
    const ValueId root = RootOf(graph_, value);
    const NodeId producer = graph_.value(root).producer;
    return producer && graph_.node(producer).stage == Stage::kRun &&
           KindOf(PrimOf(graph_, producer)) != Kind::kLeaf && ElementsIn(graph_, root) > narrow_;
  }

  bool Admit(NodeId id, size_t position, RowAxes rows) {
    if (IsMember(id)) return true;
    std::optional<RowsOfNode> found = FollowRows(graph_, id, position, rows);
    std::vector<NodeId>& members = stretch_.halves.at(order_.HalfOf(id)).members;
    if (!found || members.size() >= kLongestHalf) return false;
    stretch_.rows.emplace(id, *std::move(found));
    members.push_back(id);
    unvisited_.push_back(id);
    return true;
  }

  bool TakeInWideValues() {
    bool can_slice = true;
    while (can_slice && !unvisited_.empty()) {
      const Node& node = graph_.node(unvisited_.back());
      const RowsOfNode rows = stretch_.rows.at(unvisited_.back());
      unvisited_.pop_back();
      for (size_t i = 0; i < node.inputs.size(); ++i)
        can_slice = can_slice && (!rows[i].exist() || TakeInProducer(node.inputs[i], rows[i]));
      if (!rows.back().exist() || !IsWide(node.outputs[0])) continue;
      graph_.ForEachUse(node.outputs[0], [&](NodeId reader, size_t position) {
        can_slice = can_slice && Admit(reader, position, rows.back());
      });
    }
    return can_slice;
  }

  // What repeats along only some of the row axes would be copied whole before it could be sliced.
  bool TakeInProducer(ValueId value, RowAxes rows) {
    const NodeId producer = graph_.value(value).producer;
    if (IsWide(value)) return Admit(producer, graph_.node(producer).inputs.size(), rows);
    return PrimOf(graph_, producer) != Prim::kBroadcast || ElementsIn(graph_, value) <= narrow_ ||
           FollowRows(graph_, producer, 1, rows);
  }

  // Admits what both reads from members and leads to members. What only reads from them follows.
  bool Close(Stretch::Half& half) {
    std::ranges::sort(half.members, {}, [&](NodeId id) { return order_.places[id]; });
    const std::span<const NodeId> span = order_.Around(half.members);
    if (span.size() > kLongestHalf) return false;
    absl::flat_hash_set<NodeId> leading(half.members.begin(), half.members.end());
    absl::flat_hash_set<NodeId> following = leading;
    const auto producer_of = [&](ValueId value) { return value ? graph_.value(value).producer : NodeId(); };
    for (const NodeId id : std::views::reverse(span)) {
      if (!leading.contains(id)) continue;
      for (const ValueId input : graph_.node(id).inputs) leading.insert(producer_of(input));
    }
    half.followers.clear();
    for (const NodeId id : span) {
      const ValueList& inputs = graph_.node(id).inputs;
      const auto* read =
          std::ranges::find_if(inputs, [&](ValueId input) { return following.contains(producer_of(input)); });
      if (IsMember(id) || read == inputs.end()) continue;
      following.insert(id);
      if (!leading.contains(id)) {
        half.followers.push_back(id);
        continue;
      }
      const RowAxes rows = stretch_.rows.at(producer_of(*read)).back();
      if (!rows.exist() || !Admit(id, read - inputs.begin(), rows)) return false;
    }
    return true;
  }

  // A sum over all rows is complete only after its half.
  bool AgreesOnRows(NodeId id) const {
    const ValueList& inputs = graph_.node(id).inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const NodeId producer = graph_.value(inputs[i]).producer;
      if (!IsMember(producer)) continue;
      const RowAxes given = stretch_.rows.at(producer).back();
      if (given.exist() ? given != stretch_.rows.at(id)[i] : order_.HalfOf(producer) == order_.HalfOf(id))
        return false;
    }
    return true;
  }

  // Members and followers will run after all other nodes that stand among them.
  bool CanWait(const Stretch::Half& half) const {
    const bool may_write = std::ranges::any_of(order_.Around(half.members), [&](NodeId id) {
      return PrimOf(graph_, id) == Prim::kNone && HasEffects(graph_.traits(id));
    });
    const auto is_written = [&](ValueId input) { return input && memory_.IsWrittenByOp(input); };
    const auto can_wait = [&](NodeId id) {
      const Traits traits = graph_.traits(id);
      return !HasEffects(traits) && (PrimOf(graph_, id) != Prim::kNone || Has(traits, kView)) &&
             !(may_write && std::ranges::any_of(graph_.node(id).inputs, is_written));
    };
    return std::ranges::all_of(half.members, can_wait) && std::ranges::all_of(half.followers, can_wait);
  }

  bool ChooseSlices() {
    double widest = 0;
    double largest_weight = 1;
    absl::flat_hash_set<Dim> strides = {1};
    for (const auto& [id, rows] : stretch_.rows) {
      const Node& node = graph_.node(id);
      for (size_t i = 0; i < rows.size(); ++i) {
        const ValueId value = i < node.inputs.size() ? node.inputs[i] : node.outputs[0];
        if (rows[i].exist()) NoteStrides(value, rows[i], strides);
        if (PrimOf(graph_, id) != Prim::kProduct) continue;
        double& most = rows[i].exist() ? widest : largest_weight;
        most = std::max(most, ElementsIn(graph_, value));
      }
    }
    const double most =
        std::min({kMostSlices, graph_.Estimate(stretch_.row_count) / kLeastRowsInSlice,
                  widest / std::max(kLeastElementsInSlice, kLeastShareOfWeight * largest_weight)});
    for (auto count = static_cast<int64_t>(most); count > 1; --count) {
      // By Hermite's identity. No size is a difference, so each is bounded as closely as the rows are.
      stretch_.slices.clear();
      for (int64_t i = 0; i < count; ++i) stretch_.slices.push_back((stretch_.row_count + i).FloorDiv(count));
      // An expression can outgrow a Dim. This one is longer than any slice's offset.
      const Dim end = std::accumulate(stretch_.slices.begin(), stretch_.slices.end(), Dim(0));
      if (std::ranges::all_of(strides, [&](const Dim& stride) { return (end * stride + 1).known(); }))
        return true;
    }
    return false;
  }

  // What a slice's first row may be multiplied by.
  void NoteStrides(ValueId value, RowAxes rows, absl::flat_hash_set<Dim>& strides) const {
    strides.insert(Product(rows.Resized(ShapeOf(graph_, value), 1)));
    if (const std::optional<Dims>& stated = graph_.type(RootOf(graph_, value)).strides)
      strides.insert(stated->begin(), stated->end());
  }

  const Graph& graph_;
  const MainOrder& order_;
  const SharedMemory& memory_;
  const double narrow_;
  Stretch stretch_;
  std::vector<NodeId> unvisited_;
};

}  // namespace

std::vector<Stretch> FindStretches(const Graph& graph, const std::stop_token& stop) {
  const MainOrder order(graph);
  const SharedMemory memory(graph, AllNodes(graph));
  std::vector<Stretch> stretches;
  SideTable<NodeId, bool> is_taken;
  SideTable<NodeId, double> failed_with;  // A stretch with a lower limit has more members, and fails too.
  for (const NodeId id : order.nodes) {
    if (PrimOf(graph, id) != Prim::kProduct || is_taken[id] || stop.stop_requested()) continue;
    const Node& product = graph.node(id);
    const double source = ElementsIn(graph, product.inputs[0]);
    const double result = ElementsIn(graph, product.outputs[0]);
    const double narrow = std::max(source, kNarrowShare * result);
    if (result < std::max(kLeastWidening * source, 2 * kLeastElementsInSlice) || narrow <= failed_with[id])
      continue;
    StretchGrower grower(graph, order, memory, narrow);
    const auto is_free = [&](const Stretch::Half& half) {
      return std::ranges::none_of(order.Around(half.members), [&](NodeId each) { return is_taken[each]; });
    };
    if (!grower.GrowFrom(id) || !std::ranges::all_of(grower.stretch().halves, is_free)) {
      for (const auto& member : grower.stretch().rows)
        failed_with[member.first] = std::max(failed_with[member.first], narrow);
      continue;
    }
    for (const Stretch::Half& half : stretches.emplace_back(std::move(grower.stretch())).halves) {
      for (const NodeId each : order.Around(half.members)) is_taken[each] = true;
    }
  }
  return stretches;
}

}  // namespace graphkiln::kernels
