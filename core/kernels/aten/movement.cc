// Views and copies. A view's node also stays, for as long as an ATen op or the caller reads it.
#include "core/kernels/aten/formula.h"
#include "core/kernels/ir/indexing.h"

namespace graphkiln::kernels::formulas {
namespace {

constexpr size_t kMostGatheredParts = 6;

// Where the slice starts, if that is a number and lies within the axis.
int64_t StartOf(const AtenCall& c, std::string_view name, const Dim& size) {
  const int64_t start = c.integer(name, 0);
  if (start >= 0) return start;
  Require(size.constant().has_value());
  return std::max<int64_t>(*size.constant() + start, 0);
}

Expr Sliced(const AtenCall& c) {
  const Expr x = c.tensor("self");
  const int64_t axis = c.axis("dim", x.rank());
  Require(c.shape().size() == x.shape().size());
  return Slice(x, axis, StartOf(c, "start", x.size(axis)), c.shape()[axis], c.integer("step", 1));
}

Expr Selected(const AtenCall& c) {
  const Expr x = c.tensor("self");
  const int64_t axis = c.axis("dim", x.rank());
  return Slice(x, axis, StartOf(c, "index", x.size(axis)), 1);
}

// The outputs follow each other along an axis, which they keep or lose.
Results Parts(const AtenCall& c) {
  const Expr x = c.tensor("self");
  const int64_t axis = c.axis("dim", x.rank());
  Results parts;
  Dim start = 0;
  for (size_t i = 0; i < c.builder().graph().node(c.node()).outputs.size(); ++i) {
    const Dim count = c.shape(i).size() == x.shape().size() ? c.shape(i)[axis] : 1;
    Require(start.constant().has_value());
    parts.push_back(Slice(x, axis, *start.constant(), count));
    start = start + count;
  }
  return parts;
}

// In the result's shape. It is converted after it is repeated, so that it needs no kernel of its own.
Expr Everywhere(const AtenCall& c, const Expr& number) {
  return Cast(Broadcast(number, c.shape()), c.result().dtype);
}

// Whether the test holds for the call's result or for any view of it.
bool AnyViewOfResult(const AtenCall& c, const std::function<bool(const Graph&, ValueId)>& holds) {
  const Graph& graph = c.builder().graph();
  for (std::vector<ValueId> pending = {graph.node(c.node()).outputs[0]}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (holds(graph, next)) return true;
    for (const NodeId user : UsersOf(graph, next)) {
      if (Has(graph.traits(user), kView))
        std::ranges::copy_if(graph.node(user).outputs, std::back_inserter(pending),
                             [](ValueId view) { return static_cast<bool>(view); });
    }
  }
  return false;
}

bool IsNeededInMemory(const AtenCall& c) {
  return IsReadByLibrary(c) ||
         AnyViewOfResult(c, [](const Graph& graph, ValueId view) { return graph.value(view).is_result(); });
}

// Each element tests every part. That is slower than PyTorch's copies, and pays where it saves them.
Expr GatheredParts(const AtenCall& c, const std::vector<Expr>& parts, int64_t axis) {
  Expr joined = Everywhere(c, c.builder().Number(0));
  Dim start = 0;
  for (const Expr& part : parts) {
    joined = Overlay(joined, part, {axis}, {start});
    start = start + part.size(axis);
  }
  return joined;
}

Expr Joined(const AtenCall& c) {
  std::vector<Expr> parts = c.tensors("tensors");
  for (Expr& part : parts) {
    Require(IsStorable(part.dtype()), "an element type that kernels lack");
    part = Cast(part, c.result().dtype);
  }
  const Graph& graph = c.builder().graph();
  const int64_t axis = c.axis("dim", std::ssize(c.shape()));
  const Expr joined = Concat(parts, axis);
  const bool can_fuse = ProducerOf(graph, joined.value) == Prim::kConcat && parts.size() > 1 &&
                        parts.size() <= kMostGatheredParts && !IsNeededInMemory(c);
  return can_fuse ? GatheredParts(c, parts, axis) : joined;
}

Expr Stacked(const AtenCall& c) {
  const int64_t axis = c.axis("dim", std::ssize(c.shape()));
  Dims single = c.shape();
  single[axis] = 1;
  std::vector<Expr> parts = c.tensors("tensors");
  for (Expr& part : parts) part = Reshape(part, single);
  return Concat(parts, axis);
}

// Where a part starts that spans `count` elements of the result's axis.
Dim StartOfPart(const AtenCall& c, std::string_view name, int64_t axis, const Dim& count) {
  const int64_t start = c.integer(name, 0);
  return start < 0 && (count + start).Is(0) ? c.shape()[axis] + start : StartOf(c, name, c.shape()[axis]);
}

// One of a few equal parts of the axis, as in a rotary embedding or a gated unit, also fuses with what
// computes it.
Expr AmongZeros(const AtenCall& c, const Expr& part, int64_t axis, const Dim& start) {
  const std::optional<int64_t> parts = c.shape()[axis].ExactDiv(part.size(axis)).constant();
  const std::optional<int64_t> place = start.ExactDiv(part.size(axis)).constant();
  if (!parts || !place || *parts > 4 || *place < 0 || *place >= *parts)
    return Overlay(Everywhere(c, c.builder().Number(0)), part, {axis}, {start});
  std::vector<Expr> all(*parts, Broadcast(Cast(c.builder().Number(0), part.dtype()), part.shape()));
  all[*place] = part;
  return Concat(all, axis);
}

// Lays the part over "self" if there is one, and over zeros otherwise.
Expr Scattered(const AtenCall& c, const Expr& part, int64_t axis, std::string_view start_name) {
  Require(c.integer("step", 1) == 1 && c.shape().size() == part.shape().size());
  if (ProvablyEqual(c.shape(), part.shape())) return part;
  const Dim start = StartOfPart(c, start_name, axis, part.size(axis));
  return c.has("self") ? Overlay(c["self"], part, {axis}, {start}) : AmongZeros(c, part, axis, start);
}

Expr IntoSlice(const AtenCall& c, std::string_view name) {
  return Scattered(c, Cast(c[name], c.result().dtype), c.axis("dim", std::ssize(c.shape())), "start");
}

Expr IntoSelection(const AtenCall& c, std::string_view name) {
  const int64_t axis = c.axis("dim", std::ssize(c.shape()));
  Dims single = c.shape();
  single[axis] = 1;
  return Scattered(c, Reshape(Cast(c[name], c.result().dtype), single), axis, "index");
}

// Negative padding cuts. An axis that is only cut needs no test of its index.
Results Padded(const AtenCall& c) {
  if (c.shape().size() == 4 && IsNeededInMemory(c)) return FollowingFirstInput(c);
  Expr x = c["self"];
  const Dims pads = c.sizes("pad");
  Require(pads.size() % 2 == 0 && std::ssize(pads) <= 2 * x.rank() && c.shape().size() == x.shape().size());
  Axes axes;
  Dims starts;
  for (size_t i = 0; i < pads.size(); i += 2) {
    const int64_t axis = x.rank() - 1 - static_cast<int64_t>(i / 2);
    const int64_t before = pads[i].constant().value_or(1);
    if (before <= 0 && pads[i + 1].constant().value_or(1) <= 0) {
      x = Slice(x, axis, -before, c.shape()[axis]);
    } else {
      axes.push_back(axis);
      starts.push_back(pads[i]);
    }
  }
  return axes.empty() ? x : Overlay(Everywhere(c, c.Or("value", 0)), x, axes, starts);
}

Expr Transposed(const AtenCall& c) {
  const Expr x = c.tensor("self");
  return x.rank() < 2 ? x : Transpose(x, c.axis("dim0", x.rank(), 0), c.axis("dim1", x.rank(), 1));
}

}  // namespace

bool IsReadByLibrary(const AtenCall& c) {
  return AnyViewOfResult(c, [](const Graph& graph, ValueId view) {
    return std::ranges::any_of(UsersOf(graph, view),
                               [&](NodeId user) { return Has(graph.traits(user), kCostly); });
  });
}

Formulas Movement() {
  using C = const AtenCall&;
  constexpr Gives kAny = Gives::kAnything;
  constexpr Gives kStorable = Gives::kAnyStorable;
  const auto reshaped = [](C c) { return Reshape(c.tensor("self"), c.shape()); };
  return {
      {"view _unsafe_view detach alias", "self size", reshaped, kAny},
      {"unsqueeze squeeze squeeze.dim squeeze.dims", "self dim", reshaped, kAny},
      {"expand", "self size implicit", [](C c) { return Broadcast(c.tensor("self"), c.shape()); }, kAny},
      {"t transpose.int", "self dim0 dim1", Transposed, kAny},
      {"permute", "self dims",
       [](C c) { return Permute(c.tensor("self"), c.axis_list("dims", c.tensor("self").rank())); }, kAny},
      {"slice.Tensor", "self dim start end step", Sliced, kAny},
      {"select.int", "self dim index", Selected, kAny},
      {"split.Tensor", "self split_size dim", Parts, kAny},
      {"split_with_sizes", "self split_sizes dim", Parts, kAny},
      {"unbind.int", "self dim", Parts, kAny},
      {"clone", "self memory_format", reshaped, kStorable},
      {"cat", "tensors dim", Joined, kStorable},
      {"stack", "tensors dim", Stacked, kStorable},
      {"slice_backward", "grad_output input_sizes dim start end step",
       [](C c) { return IntoSlice(c, "grad_output"); }},
      {"select_backward", "grad_output input_sizes dim index",
       [](C c) { return IntoSelection(c, "grad_output"); }},
      {"slice_scatter", "self src dim start end step", [](C c) { return IntoSlice(c, "src"); }, kStorable},
      {"select_scatter", "self src dim index", [](C c) { return IntoSelection(c, "src"); }, kStorable},
      {"constant_pad_nd", "self pad value", Padded, kStorable},
  };
}

}  // namespace graphkiln::kernels::formulas
