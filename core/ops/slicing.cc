// Ops that cut a box out of a tensor, put one around it, or blank a part.
#include "core/ops/slicing.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// Exporters write "to the end" and "from the start" in these ways. ONNX Runtime takes 2³¹−1 so on
// a longer axis too.
bool IsOpenEnd(const Dim& end) {
  return end.Is(std::numeric_limits<int32_t>::max()) || end.IsAtLeast(int64_t{1} << 62U);
}
bool IsOpenStart(const Dim& start) { return start.constant().value_or(0) < -(int64_t{1} << 62U); }

// Where a bound lies on an axis of that length, going forwards.
Dim PlaceOf(const Dim& bound, const Dim& length) {
  if (IsOpenEnd(bound)) return length;
  if (IsOpenStart(bound)) return 0;
  if (bound.IsAtLeast(0)) return Dim::Min(bound, length);
  return (bound * -1).IsAtLeast(1) ? length - Dim::Min(bound * -1, length) : Dim();
}

Dim SymbolicCount(const Cut& cut, const Dim& length) {
  if (cut.step < 0) return cut.step == -1 && cut.start.Is(-1) && IsOpenStart(cut.end) ? length : Dim();
  const Dim stop = PlaceOf(cut.end, length);
  const Dim distance = stop - Dim::Min(PlaceOf(cut.start, length), stop);
  return cut.step == 1 ? distance : (distance + (cut.step - 1)).FloorDiv(cut.step);
}

Status InferSlice(OpCall& call) {
  GK_ASSIGN_OR_RETURN(const std::optional<std::vector<Cut>> cuts, CutsOf(call));
  if (!cuts) return InferRankOfInput(call);
  Dims shape = *call.shape(0);
  for (const Cut& cut : *cuts) shape[cut.axis] = RunOf(cut, shape[cut.axis]).count;
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

std::optional<Tensor> EvaluateSlice(const OpCall& call) {
  const Tensor& input = *call.data(0);
  const std::optional<std::vector<Cut>> cuts = *CutsOf(call);
  if (!cuts) return std::nullopt;
  Numbers strides = Strides(input.shape);
  int64_t offset = 0;
  for (const Cut& cut : *cuts) {
    const Run run = RunOf(cut, input.shape[cut.axis]);
    if (!run.first) return std::nullopt;
    offset += *run.first * strides[cut.axis];
    strides[cut.axis] *= run.step;
  }
  return CopyStrided(input, ResultShape(call), strides, offset);
}

Status InferPad(OpCall& call) {
  GK_ASSIGN_OR_RETURN(const std::optional<Dims> pads, PadsOf(call));
  if (!pads) return InferRankOfInput(call);
  Dims shape = *call.shape(0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + (*pads)[axis] + (*pads)[shape.size() + axis];
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

// Runtimes differ where a Pad crops and repeats at once, or reaches past the far edge.
bool IsDoubtfulPad(const OpCall& call) {
  const std::optional<Dims> symbolic = *PadsOf(call);
  const std::optional<Numbers> pads = symbolic ? AsConstants(*symbolic) : std::nullopt;
  if (!pads || (call.has(2) && call.type(2).byte_size() != BitWidth(call.type(0).dtype) / 8)) return true;
  const std::string mode = call.Text("mode", "constant");
  for (size_t i = 0; i < pads->size(); ++i) {
    const int64_t length = (*call.shape(0))[i % call.shape(0)->size()].constant().value_or(0);
    const int64_t pad = (*pads)[i];
    if (mode == "constant" ? pad <= -length && pad < 0 : pad < 0 || pad >= length) return true;
  }
  return call.HasAttribute("value") && IsNotFloat(call);
}

// The element that a place in or around an axis takes, or -1 for the fill.
int64_t PaddingSource(std::string_view mode, int64_t place, int64_t length) {
  if (mode == "edge") place = std::clamp<int64_t>(place, 0, length - 1);
  if (mode == "wrap") place = (place + length) % length;
  if (mode == "reflect") place = length - 1 - std::abs(length - 1 - std::abs(place));
  return place < 0 || place >= length ? -1 : place;
}

std::optional<Tensor> EvaluatePad(const OpCall& call) {
  if (IsDoubtfulPad(call)) return std::nullopt;
  const Numbers pads = *AsConstants(**PadsOf(call));
  const Numbers shape = ResultShape(call);
  const std::string mode = call.Text("mode", "constant");
  Tensor padded = *call.data(0);
  const Tensor fill =
      call.has(2) ? *call.data(2) : MakeTensor<double>(padded.dtype, {}, {call.Float("value", 0)});
  // What shrinks goes first, so that nothing on the way is larger than the result.
  for (const bool grows : {false, true}) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t length = call.data(0)->shape[axis];
      if (grows != (shape[axis] > length) || (pads[axis] == 0 && shape[axis] == length)) continue;
      Numbers sources(shape[axis]);
      std::iota(sources.begin(), sources.end(), -pads[axis]);
      for (int64_t& source : sources) source = PaddingSource(mode, source, length);
      padded = TakeAlong(padded, axis, sources, fill.bytes.view());
    }
  }
  return padded;
}

std::optional<Tensor> EvaluateTrilu(const OpCall& call) {
  const Tensor& input = *call.data(0);
  const std::optional<int64_t> diagonal = call.has(1) ? call.Element(1).constant() : 0;
  if (input.shape.size() < 2 || !diagonal) return std::nullopt;
  const int64_t columns = input.shape.back();
  const int64_t rows = input.shape[input.shape.size() - 2];
  const int64_t width = BitWidth(input.dtype) / 8;
  const bool is_upper = call.Int("upper", 1) != 0;
  std::string bytes(input.bytes.view());
  for (int64_t i = 0; i * width < std::ssize(bytes); ++i) {
    const int64_t offset = i % columns - i / columns % rows;
    if (is_upper ? offset < *diagonal : offset > *diagonal) std::fill_n(&bytes[i * width], width, '\0');
  }
  return ResultFromBytes(call, std::move(bytes));
}

}  // namespace

StatusOr<std::optional<std::vector<Cut>>> CutsOf(const OpCall& slice) {
  const std::optional<Dims> starts = slice.SymbolicList("starts", 1);
  const std::optional<Dims> ends = slice.SymbolicList("ends", 2);
  if (!slice.shape(0) || !starts || !ends) return std::nullopt;
  std::optional<Numbers> axes = slice.HasList("axes", 3) ? slice.List("axes", 3) : Numbers(starts->size());
  const std::optional<Numbers> steps = slice.has(4) ? slice.Ints(4) : Numbers(starts->size(), 1);
  if (!axes || !steps) return std::nullopt;
  if (!slice.HasList("axes", 3)) std::iota(axes->begin(), axes->end(), 0);
  if (ends->size() != starts->size() || axes->size() != starts->size() || steps->size() != starts->size())
    return Invalid("its starts, ends, axes and steps differ in length");
  const size_t rank = slice.shape(0)->size();
  GK_ASSIGN_OR_RETURN(const std::vector<bool> sliced, AxisMask(*axes, rank));
  if (std::ranges::count(sliced, true) != std::ssize(*axes)) return std::nullopt;
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes->size(); ++i) {
    if ((*steps)[i] == 0) return Invalid("it has a step of 0");
    cuts.push_back({*Axis((*axes)[i], rank), (*starts)[i], (*ends)[i], (*steps)[i]});
  }
  return cuts;
}

Run RunOf(const Cut& cut, const Dim& length) {
  if (!length.constant() || !cut.start.constant() || !cut.end.constant())
    return {SymbolicCount(cut, length), std::nullopt, cut.step};
  // Backwards to an open end is nothing by the specification, and everything in ONNX Runtime.
  if (cut.step < 0 && IsOpenEnd(cut.end)) return {};
  const int64_t size = *length.constant();
  if (size == 0) return {0, 0};
  const auto place = [&](int64_t index, int64_t lowest) {
    return std::clamp(index < 0 ? index + size : index, lowest, cut.step > 0 ? size : size - 1);
  };
  const int64_t first = place(*cut.start.constant(), 0);
  const int64_t stop = IsOpenEnd(cut.end) ? size : place(*cut.end.constant(), cut.step > 0 ? 0 : -1);
  const int64_t distance = cut.step > 0 ? stop - first : first - stop;
  const int64_t step = std::clamp(cut.step, -size, size);
  return {distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, first, step};
}

StatusOr<std::optional<Dims>> PadsOf(const OpCall& pad) {
  std::optional<Dims> stated = pad.SymbolicList("pads", 1);
  const std::optional<Numbers> axes = pad.Ints(3);
  if (!stated || !pad.shape(0) || (pad.has(3) && !axes)) return std::nullopt;
  const size_t rank = pad.shape(0)->size();
  const size_t count = axes ? axes->size() : rank;
  if (stated->size() != 2 * count) return Invalid("it has {} pads for {} axes", stated->size(), count);
  if (!axes) return stated;
  GK_ASSIGN_OR_RETURN(const std::vector<bool> padded, AxisMask(*axes, rank));
  if (std::ranges::count(padded, true) != std::ssize(*axes)) return std::nullopt;
  Dims pads(2 * rank, 0);
  for (size_t i = 0; i < stated->size(); ++i)
    pads[i / count * rank + *Axis((*axes)[i % count], rank)] = (*stated)[i];
  return pads;
}

void AddSlicingOps(OnnxOps& ops) {
  OpDef slice{
      .traits = kPure | kMovesData, .infer = InferSlice, .evaluate = EvaluateSlice, .settings = {1, 2, 3, 4}};
  ops.Add("Slice", slice);
  slice.inputs = {3, 5};
  ops.AddEach({{"Slice", 10}}, slice);

  OpDef pad{.infer = InferPad, .evaluate = EvaluatePad, .may_decline = IsDoubtfulPad, .settings = {1, 3}};
  ops.Add("Pad", pad);
  pad.inputs = {2, 3};
  ops.AddEach({{"Pad", 11}}, pad);
  pad.inputs = {2, 4};
  ops.AddEach({{"Pad", 18}}, pad);

  ops.Add("Trilu", {.since = 14, .inputs = {1, 2}, .infer = InferLikeInput, .evaluate = EvaluateTrilu});
}

}  // namespace graphkiln::ops
