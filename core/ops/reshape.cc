// Ops that read a shape, or change it and nothing else.
#include <algorithm>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status Reshaped(OpCall& call, std::optional<Dims> shape) {
  call.result() = {call.type(0).dtype, std::move(shape)};
  if (call.result().tracked_count()) call.result().elements = call.Elements(0);
  return OkStatus();
}

std::optional<Tensor> EvaluateReshaped(const OpCall& call) {
  return Tensor{call.result().dtype, ResultShape(call), call.data(0)->bytes};
}

Status InferIdentity(OpCall& call) { return Reshaped(call, call.shape(0)); }

// What a target entry other than a literal -1 makes of its axis.
StatusOr<Dim> TargetDim(const Dim& entry, size_t axis, const std::optional<Dims>& input, bool zero_copies) {
  if (entry.constant().value_or(0) < 0)
    return Invalid("its target shape has the dimension {}", entry.ToString());
  if (!entry.IsAtLeast(0)) return Dim();
  if (!zero_copies) return entry;
  if (!input) return Dim();
  if (axis >= input->size()) {
    if (entry.Is(0))
      return Invalid("its target shape copies axis {}, but the input has rank {}", axis, input->size());
    return entry;
  }
  if (entry.Is(0)) return (*input)[axis];
  // A symbol that turns out to be 0 copies the input's dimension. That is harmless only if that is 0 too.
  return (*input)[axis].ExactDiv(entry).known() ? entry : Dim();
}

Status InferReshape(OpCall& call) {
  std::optional<Dims> target = call.Elements(1);
  if (!target) return Reshaped(call, std::nullopt);
  // Whatever the only unknown entry is, its axis takes the rest.
  const auto is_number = [](const Dim& dim) { return dim.constant() > 0; };
  if (std::ranges::count_if(*target, is_number) + 1 == std::ssize(*target) && call.shape(0) &&
      !AsConstants(*call.shape(0)))
    std::ranges::replace(*target, Dim(), Dim(-1));
  const std::optional<Dims>& input = call.shape(0);
  const Dim count = input ? Product(*input) : Dim();
  // The sizes that the caller spells out account for every element. If one of them is 0 and so copies another
  // dimension, the Reshape fails, unless a second is 0 as well.
  const auto is_size = [](const Dim& dim) { return dim.IsAtLeast(dim.constant() ? 1 : 0); };
  const auto may_be_zero = [&](const Dim& dim) { return !call.IsPositive(dim); };
  if (std::ranges::all_of(*target, is_size) && ProvablyEqual(count, Product(*target)) &&
      std::ranges::count_if(*target, may_be_zero) < 2)
    return Reshaped(call, target);
  Dims shape;
  std::optional<size_t> open_axis;
  for (const Dim& entry : *target) {
    if (entry.Is(-1)) {
      if (open_axis) return Invalid("its target shape {} has more than one -1", ToString(*target));
      open_axis = shape.size();
      shape.emplace_back(1);
    } else {
      GK_ASSIGN_OR_RETURN(Dim dim, TargetDim(entry, shape.size(), input,
                                             call.Int("allowzero", 0) == 0 && may_be_zero(entry)));
      shape.push_back(std::move(dim));
    }
  }

  const Dim rest = Product(shape);
  if (open_axis) shape[*open_axis] = count.ExactDiv(rest);
  if (open_axis && !shape[*open_axis].known() && !count.constant() && rest.constant() > 0)
    shape[*open_axis] = count.FloorDiv(*rest.constant());
  const bool fits = open_axis ? shape[*open_axis].known() || rest.Is(0) : count == rest;
  if (count.constant() && rest.constant() && !fits) {
    return Invalid("{} cannot take the shape {}", ToString(*input), ToString(*target));
  }
  return Reshaped(call, std::move(shape));
}

Status InferFlatten(OpCall& call) {
  if (!call.shape(0)) return Reshaped(call, Dims(2));
  const std::span<const Dim> input = *call.shape(0);
  size_t split = input.size();
  if (const int64_t axis = call.Int("axis", 1); axis != std::ssize(input)) {
    GK_ASSIGN_OR_RETURN(split, Axis(axis, input.size()));
  }
  return Reshaped(call, Dims{Product(input.first(split)), Product(input.subspan(split))});
}

Status InferSqueeze(OpCall& call) {
  if (!call.shape(0)) return Reshaped(call, std::nullopt);
  Dims input = *call.shape(0);
  if (!call.HasList("axes", 1)) {
    if (!AsConstants(input)) return Reshaped(call, std::nullopt);
    std::erase(input, Dim(1));
    return Reshaped(call, std::move(input));
  }
  const std::optional<Numbers> axes = call.List("axes", 1);
  if (!axes || axes->empty()) return Reshaped(call, std::nullopt);  // Runtimes differ on an empty list.
  GK_ASSIGN_OR_RETURN(const std::vector<bool> squeezed, AxisMask(*axes, input.size()));
  Dims shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!squeezed[axis]) {
      shape.push_back(input[axis]);
    } else if (!Unify(input[axis], 1)) {
      return Invalid("axis {} of {} is not 1, and cannot be squeezed", axis, ToString(input));
    }
  }
  return Reshaped(call, std::move(shape));
}

Status InferUnsqueeze(OpCall& call) {
  const std::optional<Numbers> axes = call.List("axes", 1);
  if (!axes || !call.shape(0)) return Reshaped(call, std::nullopt);
  GK_ASSIGN_OR_RETURN(const std::vector<bool> added, AxisMask(*axes, call.shape(0)->size() + axes->size()));
  if (std::ranges::count(added, true) != std::ssize(*axes)) return Invalid("it lists an axis twice");
  Dims shape;
  auto next = call.shape(0)->begin();
  for (const bool is_new : added) shape.push_back(is_new ? 1 : *next++);
  return Reshaped(call, std::move(shape));
}

Status InferShape(OpCall& call) {
  call.result() = {DType::kI64, Dims(1)};
  if (!call.shape(0)) return OkStatus();
  const Dims& input = *call.shape(0);
  const int64_t rank = std::ssize(input);
  const auto clamp = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamp(call.Int("start", 0));
  const int64_t end = std::max(start, clamp(call.Int("end", rank)));
  call.result() = {DType::kI64, Dims{end - start}, Dims(input.begin() + start, input.begin() + end)};
  return OkStatus();
}

Status InferSize(OpCall& call) {
  call.result() = {DType::kI64, Dims(), Dims{call.shape(0) ? Product(*call.shape(0)) : Dim()}};
  return OkStatus();
}

}  // namespace

void AddReshapeOps(OnnxOps& ops) {
  const auto add = [&](std::string_view name, int since, Arity inputs, decltype(OpDef::infer) infer) {
    ops.Add(name, {.since = since,
                   .inputs = inputs,
                   .traits = kPure | kView | kOnlyFirstInput | kMovesData | kReshapes,
                   .infer = infer,
                   .evaluate = EvaluateReshaped,
                   .settings = {1}});
  };
  add("Identity", 1, {1}, InferIdentity);
  add("Reshape", 5, {2}, InferReshape);
  add("Flatten", 1, {1}, InferFlatten);
  add("Squeeze", 1, {1}, InferSqueeze);
  add("Squeeze", 13, {1, 2}, InferSqueeze);
  add("Unsqueeze", 1, {1}, InferUnsqueeze);
  add("Unsqueeze", 13, {2}, InferUnsqueeze);

  // These two fold through the elements that inference finds.
  ops.Add("Shape", {.infer = InferShape, .type_only = {0}});
  ops.Add("Size", {.infer = InferSize, .type_only = {0}});
}

}  // namespace graphkiln::ops
