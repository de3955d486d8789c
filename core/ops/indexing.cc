// Ops that pick or replace parts of a tensor.
#include <algorithm>
#include <limits>
#include <numeric>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// What a Slice takes along one axis. `first` holds where the axis has a constant length.
struct Run {
  Dim count;
  int64_t first = 0;
  int64_t step = 1;
};

// Exporters write "to the end" in these ways.
bool IsOpenEnd(const Dim& end) {
  return end.Is(std::numeric_limits<int32_t>::max()) || end.IsAtLeast(int64_t{1} << 62U);
}

Run SliceAxis(const Dim& length, const Dim& start, const Dim& end, int64_t step) {
  if (!length.constant() || !start.constant() || !end.constant()) {
    const bool whole = step == 1 && start.Is(0) && (IsOpenEnd(end) || ProvablyEqual(end, length));
    return {whole ? length : Dim()};
  }
  // Backwards to an open end is nothing by the specification, and everything in ONNX Runtime.
  if (step < 0 && IsOpenEnd(end)) return {};
  const int64_t size = *length.constant();
  if (size == 0) return {0};
  const auto place = [&](int64_t index, int64_t lowest) {
    return std::clamp(index < 0 ? index + size : index, lowest, step > 0 ? size : size - 1);
  };
  const int64_t first = place(*start.constant(), 0);
  const int64_t stop = place(*end.constant(), step > 0 ? 0 : -1);
  const int64_t distance = step > 0 ? stop - first : first - stop;
  step = std::clamp(step, -size, size);
  return {distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, first, step};
}

std::optional<Dims> SliceBounds(const OpCall& call, std::string_view attribute, size_t input) {
  if (call.has(input)) return call.Elements(input);
  const std::optional<Numbers> numbers = call.List(attribute, input);
  return numbers ? std::optional(Dims(numbers->begin(), numbers->end())) : std::nullopt;
}

// A run for each axis of an input whose rank is known.
StatusOr<std::vector<Run>> SliceRuns(const OpCall& call) {
  const Dims& input = *call.shape(0);
  std::vector<Run> runs(input.size());
  const std::optional<Dims> starts = SliceBounds(call, "starts", 1);
  const std::optional<Dims> ends = SliceBounds(call, "ends", 2);
  if (!starts || !ends) return runs;
  std::optional<Numbers> axes = call.HasList("axes", 3) ? call.List("axes", 3) : Numbers(starts->size());
  const std::optional<Numbers> steps = call.has(4) ? call.Ints(4) : Numbers(starts->size(), 1);
  if (!axes || !steps) return runs;
  if (!call.HasList("axes", 3)) std::iota(axes->begin(), axes->end(), 0);
  if (ends->size() != starts->size() || axes->size() != starts->size() || steps->size() != starts->size()) {
    return Invalid("its starts, ends, axes and steps differ in length");
  }
  GK_ASSIGN_OR_RETURN(const std::vector<bool> sliced, AxisMask(*axes, input.size()));
  if (std::ranges::count(sliced, true) != std::ssize(*axes))
    return runs;  // What a repeat means is not defined.

  for (size_t axis = 0; axis < input.size(); ++axis) runs[axis].count = input[axis];
  for (size_t i = 0; i < axes->size(); ++i) {
    if ((*steps)[i] == 0) return Invalid("it has a step of 0");
    const size_t axis = *Axis((*axes)[i], input.size());
    runs[axis] = SliceAxis(input[axis], (*starts)[i], (*ends)[i], (*steps)[i]);
  }
  return runs;
}

Status InferSlice(OpCall& call) {
  if (!call.shape(0)) return InferDTypeOfInput(call);
  GK_ASSIGN_OR_RETURN(const std::vector<Run> runs, SliceRuns(call));
  call.result() = {call.type(0).dtype, Dims()};
  for (const Run& run : runs) call.result().shape->push_back(run.count);

  const std::optional<Dims> elements = call.type(0).tracked_count() ? call.Elements(0) : std::nullopt;
  if (elements && runs.size() == 1 && runs[0].count.constant()) {
    Dims& picked = call.result().elements.emplace();
    for (int64_t i = 0; i < *runs[0].count.constant(); ++i)
      picked.push_back((*elements)[runs[0].first + i * runs[0].step]);
  }
  return OkStatus();
}

std::optional<Tensor> EvaluateSlice(const OpCall& call) {
  const std::vector<Run> runs = *SliceRuns(call);
  Numbers strides = Strides(call.data(0)->shape);
  int64_t offset = 0;
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    offset += runs[axis].first * strides[axis];
    strides[axis] *= runs[axis].step;
  }
  return CopyStrided(*call.data(0), ResultShape(call), strides, offset);
}

// A negative index counts from the end. Nothing if it is out of range.
std::optional<size_t> Position(int64_t index, int64_t length) {
  if (index < -length || index >= length) return std::nullopt;
  return index < 0 ? index + length : index;
}

Status InferGather(OpCall& call) {
  if (!call.shape(0)) return InferDTypeOfInput(call);
  const Dims& input = *call.shape(0);
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", 0), input.size()));
  if (!call.shape(1)) return InferDTypeOfInput(call);
  Dims shape = input;
  shape.insert(shape.erase(shape.begin() + static_cast<int64_t>(axis)), call.shape(1)->begin(),
               call.shape(1)->end());
  call.result() = {call.type(0).dtype, std::move(shape)};

  const std::optional<Numbers> indices = call.Ints(1);
  if (!indices || !input[axis].constant()) return OkStatus();
  const std::optional<Dims> elements = call.type(0).tracked_count() ? call.Elements(0) : std::nullopt;
  if (elements) call.result().elements.emplace();
  for (const int64_t index : *indices) {
    const std::optional<size_t> position = Position(index, *input[axis].constant());
    if (!position) return Invalid("index {} is out of range for axis {} of {}", index, axis, ToString(input));
    if (elements) call.result().elements->push_back((*elements)[*position]);
  }
  return OkStatus();
}

std::optional<Tensor> EvaluateGather(const OpCall& call) {
  const Tensor& input = *call.data(0);
  if (!IsIntegral(call.type(1).dtype) || input.bytes.size() == 0) return std::nullopt;
  const size_t axis = *Axis(call.Int("axis", 0), input.shape.size());
  const size_t block = BytesFromAxis(input, axis);
  const size_t row = BytesFromAxis(input, axis + 1);
  const Numbers indices = ReadElements<int64_t>(*call.data(1));
  std::string bytes;
  for (size_t start = 0; start < input.bytes.size(); start += block) {
    for (const int64_t index : indices) {
      const std::optional<size_t> position = Position(index, input.shape[axis]);
      if (!position) return std::nullopt;
      bytes += input.bytes.view().substr(start + *position * row, row);
    }
  }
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
  if (!call.shape(0) || !call.shape(1) || call.shape(1)->empty() || call.Int("batch_dims", 0) != 0) {
    return InferDTypeOfInput(call);
  }
  const Dims& input = *call.shape(0);
  Dims shape = *call.shape(1);
  if (const std::optional<int64_t> depth = shape.back().constant()) {
    if (*depth > std::ssize(input))
      return Invalid("its indices have {} axes, but the input has rank {}", *depth, input.size());
    shape.pop_back();
    shape.insert(shape.end(), input.begin() + *depth, input.end());
    call.result().shape = std::move(shape);
  }
  return InferDTypeOfInput(call);
}

// Without an axis, these flatten their input.
Status InferAlongOptionalAxis(OpCall& call) {
  if (FindAttribute<int64_t>(call.attributes(), "axis") != nullptr) GK_RETURN_IF_ERROR(CheckAxis(call, 0));
  return InferDTypeOfInput(call);
}

Status InferOneHot(OpCall& call) {
  call.result().dtype = call.type(2).dtype;
  return call.shape(0) ? Axis(call.Int("axis", -1), call.shape(0)->size() + 1).status() : OkStatus();
}

Status InferSplitToSequence(OpCall& call) { return CheckAxis(call, 0); }

Status InferNonZero(OpCall& call) {
  const auto rank = static_cast<int64_t>(call.type(0).rank().value_or(0));
  call.result() = {DType::kI64, Dims{rank > 0 ? rank : Dim(), Dim()}};  // Runtimes differ on a scalar.
  return OkStatus();
}

}  // namespace

void AddIndexingOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kMovesData;
  ops.Add("Slice", {.traits = kTraits, .infer = InferSlice, .evaluate = EvaluateSlice});
  ops.Add("Slice", {.since = 10,
                    .inputs = {3, 5},
                    .traits = kTraits,
                    .infer = InferSlice,
                    .evaluate = EvaluateSlice,
                    .settings = {1, 2, 3, 4}});
  ops.Add(
      "Gather",
      {.inputs = {2}, .traits = kTraits, .infer = InferGather, .evaluate = EvaluateGather, .settings = {1}});
  ops.Add("GatherElements", {.since = 11, .inputs = {2}, .traits = kTraits, .infer = InferGatherElements});
  ops.Add("GatherND", {.since = 11, .inputs = {2}, .traits = kTraits, .infer = InferGatherND});
  ops.AddEach({{"Scatter", 9}, {"ScatterElements", 11}}, {.inputs = {3}, .infer = InferScatterElements});
  ops.Add("ScatterND", {.since = 11, .inputs = {3}, .infer = InferLikeInput});
  ops.Add("TensorScatter", {.since = 24, .inputs = {2, 3}, .infer = InferLikeInput});
  ops.Add("Compress", {.since = 9, .inputs = {2}, .infer = InferAlongOptionalAxis});
  ops.Add("Unique", {.since = 11, .outputs = {1, 4}, .infer = InferAlongOptionalAxis});
  ops.Add("OneHot", {.since = 9, .inputs = {3}, .infer = InferOneHot});
  ops.Add("SplitToSequence", {.since = 11, .inputs = {1, 2}, .infer = InferSplitToSequence});
  ops.Add("NonZero", {.since = 9, .infer = InferNonZero});
}

}  // namespace graphkiln::ops
