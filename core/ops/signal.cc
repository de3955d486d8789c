// Fourier transforms, and their windows and filters.
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Dim BinsOf(const Dim& length, bool is_one_sided) { return is_one_sided ? length.FloorDiv(2) + 1 : length; }

Status InferDft(OpCall& call) {
  std::optional<int64_t> stated = call.opset() < 20 ? call.Int("axis", 1) : -2;
  if (call.has(2)) stated = call.Element(2).constant();
  if (!stated || call.type(0).rank() < 2) return InferRankOfInput(call);
  Dims shape = *call.shape(0);
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(*stated, shape.size()));
  const bool is_one_sided = call.Int("onesided", 0) != 0;
  const bool gives_reals = is_one_sided && call.Int("inverse", 0) != 0;
  if (gives_reals) shape[axis] = (shape[axis] - 1) * 2;
  shape[axis] = BinsOf(call.has(1) ? call.Element(1) : shape[axis], is_one_sided && !gives_reals);
  shape.back() = gives_reals ? 1 : 2;
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

Status InferStft(OpCall& call) {
  const Dim frame = call.has(3) ? call.Element(3) : call.dim(2, 0);
  const Dim travel = call.dim(0, 1) - frame;
  const std::optional<int64_t> step = call.Element(1).constant();
  const Dim frames = step > 0 && travel.IsAtLeast(0) ? travel.FloorDiv(*step) + 1 : Dim();
  call.result().shape = {call.dim(0, 0), frames, BinsOf(frame, call.Int("onesided", 1) != 0), 2};
  return InferDTypeOfInput(call);
}

Status InferWindow(OpCall& call) {
  call.result() = {DTypeAttribute(call, "output_datatype", DType::kF32), Dims{call.Element(0)}};
  return OkStatus();
}

Status InferMelWeightMatrix(OpCall& call) {
  call.result() = {DTypeAttribute(call, "output_datatype", DType::kF32),
                   Dims{BinsOf(call.Element(1), true), call.Element(0)}};
  return OkStatus();
}

}  // namespace

void AddSignalOps(OnnxOps& ops) {
  ops.Add("DFT", {.since = 17, .inputs = {1, 2}, .infer = InferDft, .settings = {1}});
  ops.Add("DFT", {.since = 20, .inputs = {1, 3}, .infer = InferDft, .settings = {1, 2}});
  ops.Add("STFT", {.since = 17, .inputs = {2, 4}, .infer = InferStft, .settings = {1, 3}});
  ops.AddEach({{"BlackmanWindow", 17}, {"HammingWindow", 17}, {"HannWindow", 17}},
              {.infer = InferWindow, .settings = {0}});
  ops.Add("MelWeightMatrix", {.since = 17, .inputs = {5}, .infer = InferMelWeightMatrix, .settings = {0, 1}});
}

}  // namespace graphkiln::ops
