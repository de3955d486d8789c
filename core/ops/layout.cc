// Ops that rearrange, repeat, join or divide whole tensors.
#include <algorithm>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/permutation.h"

namespace graphkiln::ops {
namespace {

template <typename T>
std::vector<T> Permuted(const std::vector<T>& items, const Numbers& permutation) {
  std::vector<T> permuted;
  permuted.reserve(items.size());
  for (const int64_t from : permutation) permuted.push_back(items[from]);
  return permuted;
}

Status InferTranspose(OpCall& call) {
  if (const std::optional<Numbers> permutation = PermutationOf(call)) {
    call.result().shape = Permuted(call.shape(0).value_or(Dims(permutation->size())), *permutation);
  } else if (const Numbers stated = AttributeOr(call.attributes(), "perm", Numbers());
             call.shape(0) && !stated.empty()) {
    GK_RETURN_IF_ERROR(AxisMask(stated, call.shape(0)->size()).status());
    return Invalid("its perm does not list each axis of {} once", ToString(*call.shape(0)));
  }
  return InferDTypeOfInput(call);
}

std::optional<Tensor> EvaluateTranspose(const OpCall& call) {
  return CopyStrided(*call.data(0), ResultShape(call),
                     Permuted(Strides(call.data(0)->shape), *PermutationOf(call)));
}

Status InferExpand(OpCall& call) {
  GK_ASSIGN_OR_RETURN(call.result().shape, Broadcast(call.shape(0), call.Elements(1)));
  return InferDTypeOfInput(call);
}

std::optional<Tensor> EvaluateExpand(const OpCall& call) {
  return BroadcastTo(*call.data(0), ResultShape(call));
}

Status InferTile(OpCall& call) {
  const std::optional<Dims> repeats = call.Elements(1);
  if (!repeats || !call.shape(0)) return InferRankOfInput(call);
  Dims shape = *call.shape(0);
  if (repeats->size() != shape.size())
    return Invalid("it has {} repeats for rank {}", repeats->size(), shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * (*repeats)[axis];
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

// Each axis becomes two: the repeats, which do not move in the source, and the axis itself.
std::optional<Tensor> EvaluateTile(const OpCall& call) {
  const Tensor& input = *call.data(0);
  if (!call.Ints(1)) return std::nullopt;  // A scalar has a static result even so.
  const Numbers repeats = *call.Ints(1);
  const Numbers input_strides = Strides(input.shape);
  Numbers shape;
  Numbers strides;
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    shape.insert(shape.end(), {repeats[axis], input.shape[axis]});
    strides.insert(strides.end(), {0, input_strides[axis]});
  }
  return Tensor{input.dtype, ResultShape(call), CopyStrided(input, shape, strides).bytes};
}

Status InferConcat(OpCall& call) {
  GK_RETURN_IF_ERROR(RequireInt(call, "axis"));
  GK_ASSIGN_OR_RETURN(call.result().dtype, CommonDType(call));
  std::optional<Type> others;  // The joined axis aside.
  Dim length = 0;
  size_t axis = 0;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (!call.shape(i)) {
      length = Dim();
      continue;
    }
    Type part{.shape = call.shape(i)};
    GK_ASSIGN_OR_RETURN(axis, Axis(call.Int("axis", 0), part.shape->size()));
    length = length + std::exchange((*part.shape)[axis], Dim());
    others = Unify(others.value_or(part), part);
    if (!others)
      return Invalid("input {}, of shape {}, does not fit those before it", i, ToString(*call.shape(i)));
  }
  if (!others) return OkStatus();
  (*others->shape)[axis] = length;
  call.result().shape = others->shape;

  if (call.result().tracked_count()) {
    Dims& joined = call.result().elements.emplace();
    for (size_t i = 0; i < call.input_count(); ++i)
      std::ranges::copy(call.Elements(i).value_or(Dims()), std::back_inserter(joined));
  }
  return OkStatus();
}

std::optional<Tensor> EvaluateConcat(const OpCall& call) {
  const size_t axis = *Axis(call.Int("axis", 0), call.shape(0)->size());
  std::vector<const Tensor*> parts;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (call.data(i)->bytes.size() > 0) parts.push_back(call.data(i));
  }
  std::string bytes;
  const size_t total = *call.result().byte_size();
  bytes.reserve(total);
  for (size_t row = 0; bytes.size() < total; ++row) {
    for (const Tensor* part : parts) {
      const size_t length = BytesFromAxis(*part, axis);
      bytes += part->bytes.view().substr(row * length, length);
    }
  }
  return ResultFromBytes(call, std::move(bytes));
}

Dims SplitLengths(const OpCall& call, const Dim& whole) {
  const size_t parts = call.output_count();
  if (call.HasList("split", 1)) {
    const std::optional<Numbers> stated = call.List("split", 1);
    return stated && stated->size() == parts ? Dims(stated->begin(), stated->end()) : Dims(parts);
  }
  // Where the parts cannot be equal, the last is the short one.
  const auto count = static_cast<int64_t>(parts);
  Dims lengths(parts, (whole + (count - 1)).FloorDiv(count));
  const Dim last = whole - lengths[0] * (count - 1);
  lengths.back() = last.IsAtLeast(0) ? last : Dim();
  return lengths;
}

Status InferSplit(OpCall& call) {
  for (size_t i = 0; i < call.output_count(); ++i) call.result(i) = {call.type(0).dtype, call.shape(0)};
  if (!call.shape(0)) return OkStatus();
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", 0), call.shape(0)->size()));
  const Dims lengths = SplitLengths(call, (*call.shape(0))[axis]);
  for (size_t i = 0; i < lengths.size(); ++i) (*call.result(i).shape)[axis] = lengths[i];
  return OkStatus();
}

Status InferPad(OpCall& call) {
  const std::optional<Numbers> pads = call.List("pads", 1);
  if (!pads || !call.shape(0) || (call.has(3) && !call.Ints(3))) return InferRankOfInput(call);
  Dims shape = *call.shape(0);
  const std::optional<Numbers> axes = call.Ints(3);
  const size_t count = axes ? axes->size() : shape.size();
  if (pads->size() != 2 * count) return Invalid("it has {} pads for {} axes", pads->size(), count);
  for (size_t i = 0; i < count; ++i) {
    GK_ASSIGN_OR_RETURN(const size_t axis, Axis(axes ? (*axes)[i] : static_cast<int64_t>(i), shape.size()));
    shape[axis] = shape[axis] + (*pads)[i] + (*pads)[count + i];
  }
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

}  // namespace

void AddLayoutOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kMovesData;
  ops.Add("Transpose", {.traits = kTraits, .infer = InferTranspose, .evaluate = EvaluateTranspose});
  ops.Add("Expand", {.since = 8,
                     .inputs = {2},
                     .traits = kTraits,
                     .infer = InferExpand,
                     .evaluate = EvaluateExpand,
                     .settings = {1}});
  ops.Add("Tile",
          {.inputs = {2}, .traits = kTraits, .infer = InferTile, .evaluate = EvaluateTile, .settings = {1}});
  ops.Add("Concat",
          {.inputs = {1, kMany}, .traits = kTraits, .infer = InferConcat, .evaluate = EvaluateConcat});
  ops.Add("Split", {.outputs = {1, kMany}, .traits = kTraits, .infer = InferSplit});
  ops.Add("Split", {.since = 13,
                    .inputs = {1, 2},
                    .outputs = {1, kMany},
                    .traits = kTraits,
                    .infer = InferSplit,
                    .settings = {1}});
  ops.Add("Pad", {.infer = InferPad});
  ops.Add("Pad", {.since = 11, .inputs = {2, 3}, .infer = InferPad, .settings = {1}});
  ops.Add("Pad", {.since = 18, .inputs = {2, 4}, .infer = InferPad, .settings = {1, 3}});
  ops.AddEach({{"DepthToSpace"}, {"SpaceToDepth"}}, {.traits = kTraits, .infer = InferRankOfInput});
  ops.Add("Trilu", {.since = 14, .inputs = {1, 2}, .infer = InferLikeInput});
  ops.Add("ReverseSequence", {.since = 10, .inputs = {2}, .infer = InferLikeInput});
}

}  // namespace graphkiln::ops
