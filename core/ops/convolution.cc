// Ops that slide a window over the axes after batch and channel.
#include <algorithm>

#include "core/base/digest.h"
#include "core/ir/namesakes.h"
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

std::string AutoPad(const OpCall& call) { return call.Text("auto_pad", "NOTSET"); }

// A pool fails on an empty axis unless the batch is empty too, and a convolution never gives one.
bool PoolsSomething(const OpCall& pool, const Dim& length) {
  constexpr int kMostSteps = 4;
  if (pool.IsPositive(pool.dim(0, 0))) return true;
  std::optional<OpCall> source = pool.Producer(0);
  for (int step = 0; source && step < kMostSteps; ++step) {
    if (source->Is("Conv")) return length.known();
    if (!source->Is("Relu") && !source->Is("BatchNormalization")) break;
    const std::optional<OpCall> earlier = source->Producer(0);
    if (!earlier) break;
    source.emplace(*earlier);
  }
  return false;
}

// On an axis shorter than its window, a convolution fails. A pool rounds the negative travel towards zero,
// and so may take one place more than the formula gives.
Dim ExtraPlace(const OpCall& call, const Dim& length, const Dim& travel, int64_t stride) {
  const bool is_pool = call.Is("MaxPool") || call.Is("AveragePool") || call.Is("LpPool");
  if (!is_pool || stride == 1 || travel.IsAtLeast(0) ||
      ((travel - length).IsAtLeast(-1) && PoolsSomething(call, length)))
    return 0;
  if (!travel.known() || travel.has_local()) return {};
  constexpr size_t kDigits = 8;
  const std::string digest = Digest(fmt::format("{} {}", stride, travel.ToString())).substr(0, kDigits);
  return Dim::Symbol(
      Namesake{std::string(kZeroOrOne), {std::to_string(std::stoul(digest, nullptr, 16))}}.symbol());
}

// How many places the window takes. Unknown in the corners where runtimes disagree.
Dim PlacesOf(const OpCall& call, const Dim& length, const Window& window) {
  const std::string auto_pad = AutoPad(call);
  const bool round_up = call.Int("ceil_mode", 0) != 0;
  const Dim padding = window.pad_before + window.pad_after;
  if (auto_pad != "NOTSET" && (round_up || window.dilation != 1 || !padding.Is(0))) return {};
  if (auto_pad.starts_with("SAME")) return (length + (window.stride - 1)).FloorDiv(window.stride);
  const Dim travel = length + padding - window.extent;
  if (travel.constant().value_or(0) < 0) return {};
  if (!round_up) return travel.FloorDiv(window.stride) + 1 + ExtraPlace(call, length, travel, window.stride);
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
    shape[kFirstSpatialAxis + i] = PlacesOf(call, shape[kFirstSpatialAxis + i], windows[i]);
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

// The length that a window covers from that many places.
Dim Spread(const Dim& places, const Window& window) {
  return (places - 1) * window.stride + window.extent - window.pad_before - window.pad_after;
}

Status InferConvTranspose(OpCall& call) {
  GK_RETURN_IF_ERROR(InferRankOfInput(call));
  if (call.type(0).rank() <= kFirstSpatialAxis || call.type(0).rank() != call.type(1).rank())
    return OkStatus();
  const Dims& input = *call.shape(0);
  const std::span<const Dim> filter = *call.shape(1);
  Dims& shape = *call.result().shape;
  shape[0] = input[0];
  shape[1] = filter[1] * call.Int("group", 1);
  const Numbers stated = AttributeOr(call.attributes(), "output_shape", Numbers());
  if (stated.size() + kFirstSpatialAxis == shape.size())
    std::ranges::copy(stated, shape.begin() + kFirstSpatialAxis);
  if (!stated.empty()) return OkStatus();

  GK_ASSIGN_OR_RETURN(const std::vector<Window> windows, Windows(call, filter.subspan(kFirstSpatialAxis)));
  GK_ASSIGN_OR_RETURN(const Numbers extra, ListOf(call, "output_padding", windows.size(), 0));
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    const Dim& length = input[kFirstSpatialAxis + i];
    if (AutoPad(call) == "NOTSET") shape[kFirstSpatialAxis + i] = Spread(length, window) + extra[i];
    // With a window narrower than its stride, runtimes disagree.
    if (AutoPad(call).starts_with("SAME") && extra[i] == 0 && (window.extent - window.stride).IsAtLeast(0))
      shape[kFirstSpatialAxis + i] = length * window.stride;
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

Status InferMaxUnpool(OpCall& call) {
  const Numbers kernel = AttributeOr(call.attributes(), "kernel_shape", Numbers());
  call.result() = {call.type(0).dtype, call.Elements(2)};
  if (call.has(2) || kernel.empty()) return OkStatus();
  GK_ASSIGN_OR_RETURN(const std::vector<Window> windows, Windows(call, Dims(kernel.begin(), kernel.end())));
  Dims& shape = call.result().shape.emplace(Dims{call.dim(0, 0), call.dim(0, 1)});
  for (const Window& window : windows) shape.push_back(Spread(call.dim(0, std::ssize(shape)), window));
  return OkStatus();
}

Status InferCausalConv(OpCall& call) {
  call.result(1) = {call.type(0).dtype,
                    Dims{call.dim(0, 0), call.dim(0, 1), (call.dim(1, 2) - 1) * call.Int("dilation", 1)}};
  return InferLikeInput(call);
}

}  // namespace

void AddConvolutionOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kCostly;
  ops.Add("Conv", {.inputs = {2, 3}, .traits = kTraits, .infer = InferConv});
  ops.Add("ConvInteger", {.since = 10, .inputs = {2, 4}, .traits = kTraits, .infer = InferConvInteger});
  ops.Add("QLinearConv", {.since = 10, .inputs = {8, 9}, .traits = kTraits, .infer = InferQLinearConv});
  ops.Add("ConvTranspose", {.inputs = {2, 3}, .traits = kTraits, .infer = InferConvTranspose});
  ops.Add("DeformConv", {.since = 19, .inputs = {3, 5}, .traits = kTraits, .infer = InferConv});
  ops.Add("CausalConvWithState", {.since = 27, .inputs = {2, 4}, .outputs = {2}, .infer = InferCausalConv});
  ops.AddEach({{"AveragePool"}, {"LpPool"}, {"MaxPool"}}, {.infer = InferPool});
  ops.Add("MaxPool", {.since = 8, .outputs = {1, 2}, .infer = InferPool});
  ops.AddEach({{"GlobalAveragePool"}, {"GlobalLpPool"}, {"GlobalMaxPool"}},
              {.traits = kPure | kReduction, .infer = InferGlobalPool});
  ops.Add("MaxUnpool", {.since = 9, .inputs = {2, 3}, .infer = InferMaxUnpool, .settings = {2}});
}

}  // namespace graphkiln::ops
