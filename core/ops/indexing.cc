// Ops that pick elements by their indices.
#include <algorithm>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status InferGather(OpCall& call) {
  if (!call.shape(0)) return InferDTypeOfInput(call);
  const Dims& input = *call.shape(0);
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", 0), input.size()));
  if (!call.shape(1)) return InferDTypeOfInput(call);
  Dims shape = input;
  shape.insert(shape.erase(shape.begin() + static_cast<int64_t>(axis)), call.shape(1)->begin(),
               call.shape(1)->end());
  call.result() = {call.type(0).dtype, std::move(shape)};

  if (!input[axis].constant()) return OkStatus();
  for (const int64_t index : call.Ints(1).value_or(Numbers())) {
    if (!Position(index, *input[axis].constant()))
      return Invalid("index {} is out of range for axis {} of {}", index, axis, ToString(input));
  }
  return OkStatus();
}

// The second input, where index i counts along an axis of length lengths[i % lengths.size()].
std::optional<Numbers> Positions(const OpCall& call, std::span<const int64_t> lengths) {
  if (!IsIntegral(call.type(1).dtype)) return std::nullopt;
  Numbers positions = ReadElements<int64_t>(*call.data(1));
  for (size_t i = 0; i < positions.size(); ++i) {
    const std::optional<int64_t> position = Position(positions[i], lengths[i % lengths.size()]);
    if (!position) return std::nullopt;
    positions[i] = *position;
  }
  return positions;
}

std::optional<Tensor> EvaluateGather(const OpCall& call) {
  const Tensor& input = *call.data(0);
  const size_t axis = *Axis(call.Int("axis", 0), input.shape.size());
  const std::optional<Numbers> positions = Positions(call, std::span(input.shape).subspan(axis, 1));
  if (!positions) return std::nullopt;
  return Tensor{input.dtype, ResultShape(call), TakeAlong(input, axis, *positions).bytes};
}

// Blocks of the first input, which is seen as a row of blocks of that many elements.
struct Blocks {
  Numbers places;
  int64_t length = 1;
};

// Whether the indices of GatherElements or ScatterElements have a shape that suits the first input.
bool ElementsFit(const OpCall& call) {
  const Numbers shape = call.type(0).static_shape().value_or(Numbers());
  const Numbers extent = call.type(1).static_shape().value_or(Numbers());
  const StatusOr<size_t> axis = Axis(call.Int("axis", 0), shape.size());
  if (!axis.ok() || extent.size() != shape.size()) return false;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i != *axis && extent[i] > shape[i]) return false;
  }
  return true;
}

// What they name.
std::optional<Blocks> NamedElements(const OpCall& call) {
  if (!ElementsFit(call)) return std::nullopt;
  const Numbers shape = *call.type(0).static_shape();
  const Numbers& extent = call.data(1)->shape;
  const size_t axis = *Axis(call.Int("axis", 0), shape.size());
  const std::optional<Numbers> positions = Positions(call, std::span(shape).subspan(axis, 1));
  if (!positions) return std::nullopt;
  if (positions->empty()) return Blocks();
  Numbers strides = Strides(shape);
  const int64_t stride = std::exchange(strides[axis], 0);
  Blocks blocks{Offsets(extent, strides)};
  for (size_t i = 0; i < positions->size(); ++i) blocks.places[i] += (*positions)[i] * stride;
  return blocks;
}

// The same two for GatherND and ScatterND.
bool SlicesFit(const OpCall& call) {
  const Numbers shape = call.type(0).static_shape().value_or(Numbers());
  const Numbers extent = call.type(1).static_shape().value_or(Numbers());
  const int64_t batch_axes = call.Int("batch_dims", 0);
  return batch_axes >= 0 && batch_axes < std::ssize(extent) && extent.back() >= 1 &&
         extent.back() <= std::ssize(shape) - batch_axes &&
         std::equal(shape.begin(), shape.begin() + batch_axes, extent.begin());
}

std::optional<Blocks> NamedSlices(const OpCall& call) {
  if (!SlicesFit(call)) return std::nullopt;
  const Numbers shape = *call.type(0).static_shape();
  const Numbers& extent = call.data(1)->shape;
  const int64_t batch_axes = call.Int("batch_dims", 0);
  const std::span<const int64_t> lengths = std::span(shape).subspan(batch_axes, extent.back());
  const std::optional<Numbers> positions = Positions(call, lengths);
  if (!positions) return std::nullopt;
  const int64_t per_batch = batch_axes == 0 ? std::ssize(*positions) : Strides(extent)[batch_axes - 1];
  Blocks blocks{.length = Strides(shape)[batch_axes + lengths.size() - 1]};
  for (int64_t next = 0; next < std::ssize(*positions);) {
    int64_t& place = blocks.places.emplace_back(next / per_batch);
    for (const int64_t length : lengths) place = place * length + (*positions)[next++];
  }
  return blocks;
}

template <std::optional<Blocks> (*kNamed)(const OpCall&)>
std::optional<Tensor> EvaluatePicking(const OpCall& call) {
  const Tensor& input = *call.data(0);
  const std::optional<Blocks> blocks = kNamed(call);
  if (!blocks) return std::nullopt;
  const Tensor row{
      input.dtype, {static_cast<int64_t>(input.count()) / blocks->length, blocks->length}, input.bytes};
  return Tensor{input.dtype, ResultShape(call), TakeAlong(row, 0, blocks->places).bytes};
}

bool Reduces(const OpCall& call) { return call.Text("reduction", "none") != "none"; }

template <bool (*kFit)(const OpCall&), std::optional<Blocks> (*kNamed)(const OpCall&)>
bool MayNameNothing(const OpCall& call) {
  return Reduces(call) || !kFit(call) || (call.data(1) != nullptr && !kNamed(call));
}

// Of two updates to one place, which ONNX forbids, the later stays.
template <std::optional<Blocks> (*kNamed)(const OpCall&)>
std::optional<Tensor> EvaluateScatter(const OpCall& call) {
  const Tensor& updates = *call.data(2);
  const std::optional<Blocks> blocks = Reduces(call) ? std::nullopt : kNamed(call);
  if (!blocks || updates.dtype != call.type(0).dtype ||
      updates.count() != blocks->places.size() * blocks->length)
    return std::nullopt;
  const size_t width = blocks->length * BitWidth(updates.dtype) / 8;
  std::string bytes(call.data(0)->bytes.view());
  for (size_t i = 0; i < blocks->places.size(); ++i)
    updates.bytes.view().copy(&bytes[blocks->places[i] * width], width, i * width);
  return ResultFromBytes(call, std::move(bytes));
}

Status InferGatherElements(OpCall& call) {
  call.result() = {call.type(0).dtype, call.shape(1)};
  return CheckAxis(call, 0);
}

Status InferScatterElements(OpCall& call) {
  GK_RETURN_IF_ERROR(CheckAxis(call, 0));
  return InferLikeInput(call);
}

Status InferGatherND(OpCall& call) {
  const std::optional<int64_t> depth = (call.dim(1, -1) + call.Int("batch_dims", 0)).constant();
  if (!call.shape(0) || depth < 0) return InferDTypeOfInput(call);
  const Dims& input = *call.shape(0);
  if (*depth > std::ssize(input))
    return Invalid("its indices have {} axes, but the input has rank {}", *depth, input.size());
  Dims shape = *call.shape(1);
  shape.pop_back();
  shape.insert(shape.end(), input.begin() + *depth, input.end());
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

// Compress and Unique keep some slices along an axis, or without one some elements.
Status InferSelection(OpCall& call) {
  call.result() = {call.type(0).dtype, call.HasAttribute("axis") ? call.shape(0) : Dims(1)};
  for (size_t i = 1; i < call.output_count(); ++i) call.result(i) = {DType::kI64, Dims(1)};
  if (!call.HasAttribute("axis") || !call.shape(0)) return OkStatus();
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", 0), call.shape(0)->size()));
  (*call.result().shape)[axis] = Dim();
  return OkStatus();
}

Status InferOneHot(OpCall& call) {
  call.result() = {call.type(2).dtype, call.shape(0)};
  if (!call.shape(0)) return OkStatus();
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", -1), call.shape(0)->size() + 1));
  const double real = call.Real(1).value_or(0);
  Dims& shape = *call.result().shape;
  shape.insert(shape.begin() + static_cast<int64_t>(axis),
               real >= 1 && real < 0x1p31 ? static_cast<int64_t>(real) : call.Element(1));
  return OkStatus();
}

// Runtimes differ on an index that is not whole, and before opset 11 on a negative one.
bool HasDoubtfulIndices(const OpCall& call) { return IsFloat(call.type(0).dtype) || call.opset() < 11; }

std::optional<Tensor> EvaluateOneHot(const OpCall& call) {
  if (HasDoubtfulIndices(call) || call.data(2)->count() != 2) return std::nullopt;
  const Numbers shape = ResultShape(call);
  const size_t axis = *Axis(call.Int("axis", -1), shape.size());
  const int64_t inner = Strides(shape)[axis];
  const Numbers indices = ReadElements<int64_t>(*call.data(0));
  Numbers choices(indices.size() * shape[axis]);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (const std::optional<int64_t> hot = Position(indices[i], shape[axis]))
      choices[(i / inner * shape[axis] + *hot) * inner + i % inner] = 1;
  }
  const Tensor values{call.type(2).dtype, {2}, call.data(2)->bytes};
  return Tensor{values.dtype, shape, TakeAlong(values, 0, choices).bytes};
}

Status InferNonZero(OpCall& call) {
  constexpr size_t kMostCounted = 4096;
  const auto rank = static_cast<int64_t>(call.type(0).rank().value_or(0));
  Dim count;
  if (const Tensor* input = call.data(0);
      input != nullptr && IsComputable(input->dtype) && input->count() <= kMostCounted)
    count = std::ranges::count_if(ReadElements<double>(*input), [](double x) { return x != 0; });
  call.result() = {DType::kI64, Dims{rank > 0 ? rank : Dim(), count}};  // Runtimes differ on a scalar.
  return OkStatus();
}

std::optional<Tensor> EvaluateNonZero(const OpCall& call) {
  const Numbers& shape = call.data(0)->shape;
  const Numbers strides = Strides(shape);
  const std::vector<double> elements = ReadElements<double>(*call.data(0));
  Numbers indices;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (int64_t i = 0; i < std::ssize(elements); ++i) {
      if (elements[i] != 0) indices.push_back(i / strides[axis] % shape[axis]);
    }
  }
  return ResultFromElements(call, indices);
}

}  // namespace

void AddIndexingOps(OnnxOps& ops) {
  const auto add_gather = [&](std::string_view name, int since, decltype(OpDef::infer) infer,
                              decltype(OpDef::evaluate) evaluate,
                              decltype(OpDef::may_decline) may_decline = nullptr) {
    ops.Add(name, {.since = since,
                   .inputs = {2},
                   .traits = kPure | kMovesData,
                   .infer = infer,
                   .evaluate = evaluate,
                   .may_decline = may_decline,
                   .settings = {1}});
  };
  add_gather("Gather", 1, InferGather, EvaluateGather);
  add_gather("GatherElements", 11, InferGatherElements, EvaluatePicking<NamedElements>,
             MayNameNothing<ElementsFit, NamedElements>);
  add_gather("GatherND", 11, InferGatherND, EvaluatePicking<NamedSlices>,
             MayNameNothing<SlicesFit, NamedSlices>);
  ops.AddEach({{"Scatter", 9}, {"ScatterElements", 11}},
              {.inputs = {3},
               .infer = InferScatterElements,
               .evaluate = EvaluateScatter<NamedElements>,
               .may_decline = MayNameNothing<ElementsFit, NamedElements>,
               .settings = {1}});
  ops.Add("ScatterND", {.since = 11,
                        .inputs = {3},
                        .infer = InferLikeInput,
                        .evaluate = EvaluateScatter<NamedSlices>,
                        .may_decline = MayNameNothing<SlicesFit, NamedSlices>,
                        .settings = {1}});
  ops.Add("TensorScatter", {.since = 24, .inputs = {2, 3}, .infer = InferLikeInput});
  ops.Add("Compress", {.since = 9, .inputs = {2}, .infer = InferSelection});
  ops.Add("Unique", {.since = 11, .outputs = {1, 4}, .infer = InferSelection});
  ops.Add("OneHot", {.since = 9,
                     .inputs = {3},
                     .infer = InferOneHot,
                     .evaluate = EvaluateOneHot,
                     .may_decline = HasDoubtfulIndices,
                     .settings = {1}});
  ops.Add("NonZero", {.since = 9, .infer = InferNonZero, .evaluate = EvaluateNonZero});
}

}  // namespace graphkiln::ops
