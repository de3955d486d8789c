#include "core/kernels/passes/row_axes.h"

#include "core/kernels/ir/queries.h"

namespace graphkiln::kernels {
namespace {

constexpr int64_t kUnlabelled = -1;

// As in an einsum, axes that go together have one label. One that is cut, joined or looked up has none.
std::optional<std::vector<Axes>> AxisLabelsOf(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const Prim prim = PrimOf(graph, id);
  const int64_t rank = std::ssize(ShapeOf(graph, node.outputs[0]));
  const Dims& source = ShapeOf(graph, node.inputs[0]);
  std::vector<Axes> labels(node.inputs.size() + 1, AxesBetween(0, rank));
  if (KindOf(prim) == Kind::kIndexing) {
    labels[0].insert(labels[0].begin(), source.size() - rank, kUnlabelled);
  } else if (KindOf(prim) == Kind::kReduction) {
    for (const int64_t axis : IntsOf(node, kAxes)) labels.back()[axis] = kUnlabelled;
  } else if (prim == Prim::kPermute) {
    labels.back() = IntsOf(node, kAxes);
  } else if (prim == Prim::kBroadcast) {
    labels[0] = AxesBetween(rank - std::ssize(source), rank);
    for (size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis].Is(1)) labels[0][axis] = kUnlabelled;
    }
  } else if (prim == Prim::kSlice || prim == Prim::kConcat) {
    for (Axes& each : labels) each[IntOr(node.attributes, "axis", 0)] = kUnlabelled;
  } else if (prim == Prim::kProduct) {
    labels[0][rank - 1] = labels[1][rank - 2] = rank;
    if (node.inputs.size() == 3) labels[2] = {rank - 1};
  } else if (KindOf(prim) != Kind::kElementwise) {
    return std::nullopt;
  }
  return labels;
}

// Nothing if the reshape mixes the rows with another axis.
std::optional<RowAxes> RowsAfterReshape(std::span<const Dim> from, RowAxes rows, std::span<const Dim> to) {
  const Dim row_length = Product(from.subspan(rows.end));
  const Dim count = Product(from.first(rows.end).subspan(rows.first));
  for (int64_t end = 1; end <= std::ssize(to); ++end) {
    if (!ProvablyEqual(Product(to.subspan(end)), row_length)) continue;
    for (int64_t first = end - 1; first >= 0 && !to[first].Is(1); --first) {
      if (ProvablyEqual(Product(to.first(end).subspan(first)), count)) return RowAxes{first, end};
    }
  }
  return std::nullopt;
}

std::optional<RowsOfNode> FollowReshape(const Graph& graph, const Node& node, size_t position, RowAxes rows) {
  const std::array shapes = {&ShapeOf(graph, node.inputs[0]), &ShapeOf(graph, node.outputs[0])};
  const std::optional<RowAxes> other = RowsAfterReshape(*shapes.at(position), rows, *shapes.at(1 - position));
  if (!other || Product(*shapes[0]).Is(0)) return std::nullopt;
  return position == 0 ? RowsOfNode{rows, *other} : RowsOfNode{*other, rows};
}

}  // namespace

Dims RowAxes::Resized(Dims shape, const Dim& count) const {
  shape.erase(shape.begin() + first + 1, shape.begin() + end);
  shape[first] = count;
  return shape;
}

Axes RowAxes::Renumbered(Axes axes) const {
  std::erase_if(axes, [&](int64_t axis) { return first < axis && axis < end; });
  for (int64_t& axis : axes) axis -= axis < end ? 0 : end - first - 1;
  return axes;
}

std::optional<RowsOfNode> FollowRows(const Graph& graph, NodeId id, size_t position, RowAxes rows) {
  const Node& node = graph.node(id);
  const Prim prim = PrimOf(graph, id);
  if (prim == Prim::kReshape) return FollowReshape(graph, node, position, rows);
  if (prim == Prim::kNone || node.inputs.empty() || node.outputs.size() != 1) return std::nullopt;
  const std::optional<std::vector<Axes>> labels = AxisLabelsOf(graph, id);
  if (!labels) return std::nullopt;
  const auto wanted = std::span((*labels)[position]).first(rows.end).subspan(rows.first);
  if (std::ranges::count(wanted, kUnlabelled) > 0) return std::nullopt;

  RowsOfNode found;
  for (const Axes& each : *labels) {
    const auto run = std::ranges::search(each, wanted);
    if (run.empty() && std::ranges::find_first_of(each, wanted) != each.end()) return std::nullopt;
    found.push_back(run.empty() ? RowAxes() : RowAxes{run.begin() - each.begin(), run.end() - each.begin()});
  }
  const bool is_sum = prim == Prim::kSum || (prim == Prim::kProduct && node.inputs.size() == 2);
  return found.back().exist() || is_sum ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace graphkiln::kernels
