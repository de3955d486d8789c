// Views and copies. A view's node also stays, for as long as an ATen op or the caller reads it.
#include "core/kernels/aten/formula.h"

namespace graphkiln::kernels::formulas {
namespace {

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

Expr Joined(const AtenCall& c) { return Concat(c.tensors("tensors"), c.axis("dim", std::ssize(c.shape()))); }

Expr Stacked(const AtenCall& c) {
  const int64_t axis = c.axis("dim", std::ssize(c.shape()));
  Dims single = c.shape();
  single[axis] = 1;
  std::vector<Expr> parts = c.tensors("tensors");
  for (Expr& part : parts) part = Reshape(part, single);
  return Concat(parts, axis);
}

// Only where the slice is one of a few equal parts of the axis, as in a rotary embedding or a gated unit.
Expr AmongZeros(const AtenCall& c, const Expr& part, int64_t axis, int64_t start) {
  const std::optional<int64_t> size = c.shape()[axis].constant();
  const std::optional<int64_t> count = part.size(axis).constant();
  Require(size && count > 0 && *size % *count == 0 && start % *count == 0 && start < size &&
          *size / *count <= 4 && IsStorable(part.dtype()));
  std::vector<Expr> parts(*size / *count, Broadcast(Cast(c.builder().Number(0), part.dtype()), part.shape()));
  parts[start / *count] = part;
  return Concat(parts, axis);
}

Expr SliceBackward(const AtenCall& c) {
  const Expr part = c["grad_output"];
  const int64_t axis = c.axis("dim", part.rank());
  Require(c.integer("step", 1) == 1 && c.shape().size() == part.shape().size());
  if (ProvablyEqual(c.shape(), part.shape())) return part;
  return AmongZeros(c, part, axis, StartOf(c, "start", c.shape()[axis]));
}

Expr SelectBackward(const AtenCall& c) {
  const int64_t axis = c.axis("dim", std::ssize(c.shape()));
  Dims single = c.shape();
  single[axis] = 1;
  return AmongZeros(c, Reshape(c["grad_output"], single), axis, StartOf(c, "index", c.shape()[axis]));
}

Expr Transposed(const AtenCall& c) {
  const Expr x = c.tensor("self");
  return x.rank() < 2 ? x : Transpose(x, c.axis("dim0", x.rank(), 0), c.axis("dim1", x.rank(), 1));
}

}  // namespace

Formulas Movement() {
  using C = const AtenCall&;
  constexpr Gives kAny = Gives::kAnything;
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
      {"clone", "self memory_format", reshaped, Gives::kFloatsOrBools},
      {"cat", "tensors dim", Joined},
      {"stack", "tensors dim", Stacked},
      {"slice_backward", "grad_output input_sizes dim start end step", SliceBackward},
      {"select_backward", "grad_output input_sizes dim index", SelectBackward},
  };
}

}  // namespace graphkiln::kernels::formulas
