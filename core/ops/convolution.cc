// Ops that slide a window over the axes after batch and channel, or resample them.
#include <algorithm>
#include <cmath>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

constexpr size_t kFirstSpatialAxis = 2;

struct Window {
  Dim extent;  // With dilation.
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad_before;
  Dim pad_after;
};

// A list with `count` entries, or `fallback` for each if it is absent or empty.
StatusOr<Numbers> ListOf(const OpCall& call, std::string_view name, size_t count, int64_t fallback) {
  Numbers list = AttributeOr(call.attributes(), name, Numbers());
  if (list.empty()) list.assign(count, fallback);
  if (list.size() != count) return Invalid("its {} has {} entries, but needs {}", name, list.size(), count);
  return list;
}

StatusOr<std::vector<Window>> Windows(const OpCall& call, std::span<const Dim> kernel) {
  const size_t count = kernel.size();
  GK_ASSIGN_OR_RETURN(const Numbers strides, ListOf(call, "strides", count, 1));
  GK_ASSIGN_OR_RETURN(const Numbers dilations, ListOf(call, "dilations", count, 1));
  GK_ASSIGN_OR_RETURN(const Numbers pads, ListOf(call, "pads", 2 * count, 0));
  std::vector<Window> windows;
  for (size_t i = 0; i < count; ++i) {
    if (strides[i] < 1) return Invalid("it has a stride of {}", strides[i]);
    windows.push_back(
        {(kernel[i] - 1) * dilations[i] + 1, strides[i], dilations[i], pads[i], pads[count + i]});
  }
  return windows;
}

std::string AutoPad(const OpCall& call) {
  return AttributeOr<std::string>(call.attributes(), "auto_pad", "NOTSET");
}

// How many places the window takes. Unknown in the corners where runtimes disagree.
Dim Positions(const OpCall& call, const Dim& length, const Window& window) {
  const std::string auto_pad = AutoPad(call);
  const bool round_up = call.Int("ceil_mode", 0) != 0;
  const Dim padding = window.pad_before + window.pad_after;
  if (auto_pad != "NOTSET" && (round_up || window.dilation != 1 || !padding.Is(0))) return {};
  if (auto_pad.starts_with("SAME")) return (length + (window.stride - 1)).FloorDiv(window.stride);
  const Dim travel = length + padding - window.extent;
  if (travel.constant().value_or(0) < 0) return {};
  if (!round_up) return travel.FloorDiv(window.stride) + 1;
  const Dim steps = (travel + (window.stride - 1)).FloorDiv(window.stride);
  const bool last_starts_inside = (length + window.pad_before - steps * window.stride).IsAtLeast(1);
  return last_starts_inside ? steps + 1 : Dim();
}

Status Slide(OpCall& call, std::span<const Dim> kernel, const Dim& channels) {
  Dims shape = call.shape(0).value_or(Dims(kernel.size() + kFirstSpatialAxis));
  if (shape.size() != kernel.size() + kFirstSpatialAxis) {
    return Invalid("a window of {} axes does not fit an input of shape {}", kernel.size(), ToString(shape));
  }
  GK_ASSIGN_OR_RETURN(const std::vector<Window> windows, Windows(call, kernel));
  shape[1] = channels;
  for (size_t i = 0; i < windows.size(); ++i) {
    shape[kFirstSpatialAxis + i] = Positions(call, shape[kFirstSpatialAxis + i], windows[i]);
  }
  call.result().shape = std::move(shape);
  return OkStatus();
}

Status Convolve(OpCall& call, size_t weights, DType dtype) {
  call.result().dtype = dtype;
  if (call.type(weights).rank() <= kFirstSpatialAxis) return OkStatus();
  const std::span<const Dim> filter = *call.shape(weights);
  return Slide(call, filter.subspan(kFirstSpatialAxis), filter[0]);
}

Status InferConv(OpCall& call) {
  GK_ASSIGN_OR_RETURN(const DType dtype, CommonDType(call));
  return Convolve(call, 1, dtype);
}

Status InferConvInteger(OpCall& call) { return Convolve(call, 1, DType::kI32); }
Status InferQLinearConv(OpCall& call) { return Convolve(call, 3, call.type(7).dtype); }

Status InferConvTranspose(OpCall& call) {
  GK_RETURN_IF_ERROR(InferRankOfInput(call));
  if (call.type(0).rank() <= kFirstSpatialAxis || call.type(0).rank() != call.type(1).rank())
    return OkStatus();
  const Dims& input = *call.shape(0);
  const std::span<const Dim> filter = *call.shape(1);
  Dims& shape = *call.result().shape;
  shape[0] = input[0];
  shape[1] = filter[1] * call.Int("group", 1);
  if (AutoPad(call) != "NOTSET" || FindAttribute<Numbers>(call.attributes(), "output_shape") != nullptr)
    return OkStatus();

  GK_ASSIGN_OR_RETURN(const std::vector<Window> windows, Windows(call, filter.subspan(kFirstSpatialAxis)));
  GK_ASSIGN_OR_RETURN(const Numbers extra, ListOf(call, "output_padding", windows.size(), 0));
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    shape[kFirstSpatialAxis + i] = (input[kFirstSpatialAxis + i] - 1) * window.stride + window.extent +
                                   extra[i] - window.pad_before - window.pad_after;
  }
  return OkStatus();
}

Status InferPool(OpCall& call) {
  const Numbers kernel = AttributeOr(call.attributes(), "kernel_shape", Numbers());
  if (!kernel.empty()) {
    GK_RETURN_IF_ERROR(Slide(call, Dims(kernel.begin(), kernel.end()),
                             call.type(0).rank() > 1 ? (*call.shape(0))[1] : Dim()));
  }
  call.result(1) = {DType::kI64, call.result().shape};
  return InferDTypeOfInput(call);
}

Status InferGlobalPool(OpCall& call) {
  GK_RETURN_IF_ERROR(InferLikeInput(call));
  if (call.type(0).rank() > kFirstSpatialAxis) {
    std::fill(call.result().shape->begin() + kFirstSpatialAxis, call.result().shape->end(), 1);
  }
  return OkStatus();
}

// Only stated sizes and whole scales: other scales are rounded in float, each runtime in its own way.
Status InferResize(OpCall& call) {
  GK_RETURN_IF_ERROR(InferRankOfInput(call));
  const Attributes& attributes = call.attributes();
  if (!call.shape(0) || FindAttribute<Numbers>(attributes, "axes") != nullptr ||
      AttributeOr<std::string>(attributes, "keep_aspect_ratio_policy", "stretch") != "stretch" ||
      AttributeOr<std::string>(attributes, "coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    return OkStatus();
  }
  const Dims& input = *call.shape(0);
  const Tensor* scales = call.data(call.opset() < 11 ? 1 : 2);
  if (const std::optional<Dims> sizes = call.Elements(3); sizes && sizes->size() == input.size()) {
    call.result().shape = sizes;
  } else if (scales != nullptr && scales->dtype == DType::kF32 && scales->count() == input.size()) {
    constexpr float kLargestScale = 1024;
    const std::vector<float> factors = ReadElements<float>(*scales);
    for (size_t axis = 0; axis < input.size(); ++axis) {
      const float factor = factors[axis];
      if (factor >= 1 && factor <= kLargestScale && factor == std::trunc(factor)) {
        (*call.result().shape)[axis] = input[axis] * static_cast<int64_t>(factor);
      }
    }
  }
  return OkStatus();
}

}  // namespace

void AddConvolutionOps(OnnxOps& ops) {
  ops.Add("Conv", {.inputs = {2, 3}, .infer = InferConv});
  ops.Add("ConvInteger", {.since = 10, .inputs = {2, 4}, .infer = InferConvInteger});
  ops.Add("QLinearConv", {.since = 10, .inputs = {8, 9}, .infer = InferQLinearConv});
  ops.Add("ConvTranspose", {.inputs = {2, 3}, .infer = InferConvTranspose});
  ops.AddEach({{"AveragePool"}, {"LpPool"}, {"MaxPool"}}, {.infer = InferPool});
  ops.Add("MaxPool", {.since = 8, .outputs = {1, 2}, .infer = InferPool});
  ops.AddEach({{"GlobalAveragePool"}, {"GlobalLpPool"}, {"GlobalMaxPool"}},
              {.traits = kPure | kReduction, .infer = InferGlobalPool});
  ops.Add("Upsample", {.infer = InferRankOfInput});
  ops.AddEach({{"Upsample", 9}, {"Resize", 10}}, {.inputs = {2}, .infer = InferResize, .settings = {1}});
  ops.Add("Resize",
          {.since = 11, .inputs = {3, 4}, .infer = InferResize, .settings = {2, 3}, .omissible = {1, 2}});
  ops.Add("Resize", {.since = 13, .inputs = {1, 4}, .infer = InferResize, .settings = {2, 3}});
  ops.Add("GridSample", {.since = 16, .inputs = {2}, .infer = InferRankOfInput});
}

}  // namespace graphkiln::ops
