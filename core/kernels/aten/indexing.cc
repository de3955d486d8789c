// Ops that pick elements by their indices.
#include "core/kernels/ir/indexing.h"

#include "core/kernels/aten/formula.h"
#include "core/kernels/ir/strided.h"

namespace graphkiln::kernels::formulas {
namespace {

// A tensor of bytes would be a mask.
Expr AsIndex(const Expr& x) {
  Require(x.dtype() == DType::kI64 || x.dtype() == DType::kI32, "its index is a mask");
  return x;
}

// The indices are broadcast together, and their axes stand in the result from `place` on, among those of x
// that are not indexed.
Expr Take(const AtenCall& c, const Expr& x, const Axes& axes, std::vector<Expr> indices, int64_t place,
          bool counts_from_end) {
  Require(!IsReadByLibrary(c), "PyTorch's library has it");
  const int64_t added = std::ssize(c.shape()) - (x.rank() - std::ssize(axes));
  Require(added >= 0 && place + added <= std::ssize(c.shape()));
  Axes order = axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  const Expr table = Permute(x, std::move(order));
  Dims shape = table.shape();
  shape.insert(shape.begin() + std::ssize(axes) + place, added, 1);
  for (size_t i = 0; i < indices.size(); ++i) {
    Dims spread = indices[i].shape();
    spread.insert(spread.end(), c.shape().size() - place - added, 1);
    const Expr index = Broadcast(Reshape(AsIndex(indices[i]), spread), c.shape());
    indices[i] =
        counts_from_end ? Where(index < 0, index + c.builder().Size(shape[i], DType::kI64), index) : index;
  }
  return Gather(Reshape(table, shape), indices);
}

Expr Embedded(const AtenCall& c) {
  Require(c.tensor("weight").rank() == 2);
  return Take(c, c.tensor("weight"), {0}, {c.tensor("indices")}, 0, false);
}

Expr SelectedByIndex(const AtenCall& c) {
  const Expr x = c.tensor("self");
  const int64_t axis = c.axis("dim", x.rank());
  return Take(c, x, {axis}, {c.tensor("index")}, axis, false);
}

// For any other operand, and one without axes, PyTorch's tracer and its kernel order a result's axes
// differently.
bool IsRowMajorButForGaps(const Graph& graph, ValueId value) {
  const Strided tensor = Strided::Whole(graph, value);
  double least = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (graph.Estimate(tensor.strides[axis]) < least) return false;
    least = graph.Estimate(tensor.strides[axis] * tensor.shape[axis]);
  }
  return !tensor.shape.empty();
}

// The indices' axes take the place of the indexed ones if those are neighbours, and come first otherwise.
Expr Indexed(const AtenCall& c) {
  const std::vector<std::optional<Expr>> given = c.optional_tensors("indices");
  Axes axes;
  std::vector<Expr> indices;
  for (int64_t axis = 0; axis < std::ssize(given); ++axis) {
    if (const std::optional<Expr>& index = given[axis]) {
      axes.push_back(axis);
      indices.push_back(AsIndex(*index));
    }
  }
  Require(!axes.empty() && axes.back() < c.tensor("self").rank());
  const Graph& graph = c.builder().graph();
  for (const ValueId input : graph.node(c.node()).inputs)
    Require(IsRowMajorButForGaps(graph, input), "a trace may not know its result's strides");
  const bool are_neighbours = axes.back() - axes.front() + 1 == std::ssize(axes);
  return Take(c, c.tensor("self"), axes, std::move(indices), are_neighbours ? axes.front() : 0, true);
}

Expr GatheredAlongAxis(const AtenCall& c) {
  Expr x = c.tensor("self");
  const Expr index = AsIndex(c.tensor("index"));
  const int64_t along = c.axis("dim", x.rank());
  Require(index.rank() == x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis == along) continue;
    Require((x.size(axis) - index.size(axis)).IsAtLeast(0), "sizes that cannot be proved to fit");
    x = Slice(x, axis, 0, index.size(axis));
  }
  return Gather(TableOf(x, {along}), {index});
}

bool IsAllZeros(const Expr& x) {
  const Graph& graph = x.builder->graph();
  const Node* scalar = MadeBy(graph, RootOf(graph, x.value), Prim::kScalar);
  return scalar != nullptr && IsFloat(x.dtype()) && AttributeOr(scalar->attributes, "value", 1.0) == 0;
}

// With a few indices along its axis, as for a label or a router's choices, each element of the result looks
// for itself among them. So no two threads write one place. Later indices win, as in PyTorch.
Expr ScatteredAlongAxis(const AtenCall& c, std::string_view source, bool adds) {
  constexpr int64_t kMostIndices = 8;
  ExprBuilder& builder = c.builder();
  Expr result = c["self"];
  const Expr index = AsIndex(c.tensor("index"));
  const int64_t along = c.axis("dim", result.rank());
  Require(index.rank() == result.rank() && (!adds || !IsNarrowFloat(result.dtype())));
  const int64_t count = index.size(along).constant().value_or(INT64_MAX);
  Dims covered = result.shape();
  covered[along] = count;
  Require(count <= kMostIndices && ProvablyEqual(covered, index.shape()), "PyTorch's library has it");
  RequireWorthOfKernel(builder.graph().Estimate(Product(c.shape())));
  const Expr values = c.is_number(source) ? Cast(Broadcast(c[source], covered), result.dtype()) : c[source];
  Require(ProvablyEqual(covered, values.shape()) && values.dtype() == result.dtype());

  // Looking each index up in the list of all places fails for one that is out of range.
  Dims table(covered.size() + 1, 1);
  table[0] = result.size(along);
  const Expr checked = Gather(Reshape(builder.Position(table[0]), table), {index});
  const Expr position = PositionIn(builder, c.shape(), along);
  for (int64_t i = 0; i < count; ++i) {
    const Expr value = Slice(values, along, i, 1);
    const bool adds_to_zeros = adds && i == 0 && IsAllZeros(result);
    result = Where(Equal(position, Slice(checked, along, i, 1)),
                   adds && !adds_to_zeros ? result + value : value, result);
  }
  return result;
}

// A library call sums the rows of each id that occurs, and each row of the gradient then gathers its sum. So
// what reads the gradient, as the sum with a tied head's does, needs no table of zeros, and no two threads
// add to one place.
Expr EmbeddingBackward(const AtenCall& c) {
  ExprBuilder& builder = c.builder();
  const Graph& graph = builder.graph();
  const Dim count = Product(c.tensor("indices").shape());
  const Dims& shape = c.shape();
  Require(shape.size() == 2 && !c.flag("scale_grad_by_freq"));
  // PyTorch would fill a table of so many elements on small pages.
  const bool is_huge = graph.Estimate(Product(shape)) >= (1 << 23);
  Require(graph.Estimate(count) < graph.Estimate(shape[0]) &&
              (is_huge || OnlyUserOf(graph, graph.node(c.node()).outputs[0])),
          "PyTorch's library has it");
  const Expr ids = Reshape(AsIndex(c.tensor("indices")), {count});
  const Expr rows = Reshape(c["grad_output"], {count, shape[1]});
  const Attributes attributes = {{"ids", SizeAttribute(shape[0])}, {"ignored", c.integer("padding_idx", -1)}};
  const Expr sums(builder, builder.editor().NewValue({rows.dtype(), rows.shape()}, "sums"));
  const Expr places(builder, builder.editor().NewValue({DType::kI64, Dims{shape[0], 1}}, "places"));
  builder.editor().Define(Prim::kGroupRows, {rows.value, ids.value}, {sums.value, places.value}, attributes);
  return Gather(TableOf(sums, {0}), {Broadcast(places, shape)},
                Cast(Broadcast(builder.Number(0), shape), rows.dtype()));
}

// `keeps` gets how far each element lies above the main diagonal, and the diagonal that was asked for.
Formula Triangle(std::string_view op, Expr (*keeps)(const Expr&, const Expr&)) {
  const auto expand = [keeps](const AtenCall& c) {
    const int64_t rank = std::ssize(c.shape());
    const Expr column = PositionIn(c.builder(), c.shape(), rank - 1);
    const Expr above = column - PositionIn(c.builder(), c.shape(), rank - 2);
    const Expr kept = keeps(above, c.has("diagonal") ? c.WholeNumber("diagonal", DType::kI64) : Expr(0));
    return Where(kept, c["self"], 0);
  };
  return {op, "self diagonal", expand, Gives::kAnyStorable};
}

}  // namespace

Formulas Indexing() {
  constexpr Gives kStorable = Gives::kAnyStorable;
  return {
      {"embedding", "weight indices padding_idx scale_grad_by_freq sparse", Embedded, kStorable},
      {"embedding_dense_backward", "grad_output indices num_weights padding_idx scale_grad_by_freq",
       EmbeddingBackward},
      {"index_select", "self dim index", SelectedByIndex, kStorable},
      {"index.Tensor", "self indices", Indexed, kStorable},
      {"gather", "self dim index sparse_grad", GatheredAlongAxis, kStorable},
      {"scatter.src", "self dim index src",
       [](const AtenCall& c) { return ScatteredAlongAxis(c, "src", false); }, kStorable},
      {"scatter.value", "self dim index value",
       [](const AtenCall& c) { return ScatteredAlongAxis(c, "value", false); }, Gives::kFloatsOrIntegers},
      {"scatter_add", "self dim index src",
       [](const AtenCall& c) { return ScatteredAlongAxis(c, "src", true); }, Gives::kFloatsOrIntegers},
      Triangle("tril", [](const Expr& above, const Expr& diagonal) { return above <= diagonal; }),
      Triangle("triu", [](const Expr& above, const Expr& diagonal) { return diagonal <= above; }),
  };
}

}  // namespace graphkiln::kernels::formulas
