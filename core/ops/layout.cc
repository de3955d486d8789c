// Ops that rearrange, repeat, join or divide whole tensors.
#include <algorithm>
#include <numeric>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"
#include "core/ops/permutation.h"

namespace graphkiln::ops {
namespace {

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
    const std::optional<Dims> stated = call.SymbolicList("split", 1);
    return stated && stated->size() == parts ? *stated : Dims(parts);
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
  const Dim whole = call.dim(0, static_cast<int64_t>(axis));
  const Dims lengths = SplitLengths(call, whole);
  const bool must_be_even = call.opset() < 18 && !call.HasList("split", 1);
  const Dim sum = must_be_even ? lengths[0] * std::ssize(lengths)
                               : std::accumulate(lengths.begin(), lengths.end(), Dim(0));
  if (!Unify(sum, whole))
    return Invalid("its {} parts do not make up axis {} of {}", lengths.size(), axis,
                   ToString(*call.shape(0)));
  for (size_t i = 0; i < lengths.size(); ++i) (*call.result(i).shape)[axis] = lengths[i];
  return OkStatus();
}

Status InferDepthToSpace(OpCall& call) {
  const Dim block = IntAttribute(call, "blocksize");
  call.result().shape = {call.dim(0, 0), call.dim(0, 1).ExactDiv(block * block), call.dim(0, 2) * block,
                         call.dim(0, 3) * block};
  return InferDTypeOfInput(call);
}

Status InferSpaceToDepth(OpCall& call) {
  const int64_t block = std::max<int64_t>(call.Int("blocksize", 1), 1);
  call.result().shape = {call.dim(0, 0), call.dim(0, 1) * block * block, call.dim(0, 2).FloorDiv(block),
                         call.dim(0, 3).FloorDiv(block)};
  return InferDTypeOfInput(call);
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
  ops.Add("DepthToSpace", {.traits = kTraits, .infer = InferDepthToSpace});
  ops.Add("SpaceToDepth", {.traits = kTraits, .infer = InferSpaceToDepth});
  ops.Add("ReverseSequence", {.since = 10, .inputs = {2}, .infer = InferLikeInput});
}

}  // namespace graphkiln::ops
