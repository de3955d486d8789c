// Ops that resample images, or work on boxes in them.
#include <cmath>
#include <numeric>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// Sets the lengths of the axes that the attribute "axes" lists, or else of all, to length(entry, old length).
Status ResizeAxes(OpCall& call, size_t entries, const auto& length) {
  Numbers all(call.shape(0)->size());
  std::iota(all.begin(), all.end(), 0);
  const Numbers axes = AttributeOr(call.attributes(), "axes", all);
  if (axes.size() != entries) return OkStatus();
  Dims shape = *call.shape(0);
  for (size_t i = 0; i < entries; ++i) {
    GK_ASSIGN_OR_RETURN(const size_t axis, Axis(axes[i], shape.size()));
    shape[axis] = length(i, shape[axis]);
  }
  call.result().shape = std::move(shape);
  return OkStatus();
}

// Only where float and double agree, since runtimes use either.
Dim Scaled(const Dim& length, float scale) {
  constexpr float kLargest = 1024;
  if (std::isnan(scale) || scale < 1 / kLargest || scale > kLargest) return {};
  if (scale == std::trunc(scale)) return length * static_cast<int64_t>(scale);
  if (int exponent = 0; std::frexp(scale, &exponent) == 0.5F)
    return length.FloorDiv(static_cast<int64_t>(1 / scale));
  if (length.constant().value_or(INT32_MAX) >= INT32_MAX) return {};
  const auto exact = static_cast<int64_t>(static_cast<double>(*length.constant()) * scale);
  return exact == static_cast<int64_t>(static_cast<float>(*length.constant()) * scale) ? exact : Dim();
}

Status InferResize(OpCall& call) {
  GK_RETURN_IF_ERROR(InferRankOfInput(call));
  if (!call.shape(0)) return OkStatus();
  if (const std::optional<Dims> sizes = call.Elements(3); sizes && !sizes->empty()) {
    const bool stretches = call.Text("keep_aspect_ratio_policy", "stretch") == "stretch";
    return ResizeAxes(call, sizes->size(),
                      [&](size_t i, const Dim&) { return stretches ? (*sizes)[i] : Dim(); });
  }
  std::vector<double> scales = AttributeOr(call.attributes(), "scales", std::vector<double>());
  if (const Tensor* given = call.data(call.opset() < 11 ? 1 : 2);
      given != nullptr && given->count() <= kMaxRank)
    scales = ReadElements<double>(*given);
  if (scales.empty() || call.Text("coordinate_transformation_mode") == "tf_crop_and_resize")
    return OkStatus();
  return ResizeAxes(call, scales.size(), [&](size_t i, const Dim& length) {
    return Scaled(length, static_cast<float>(scales[i]));
  });
}

Status InferCenterCropPad(OpCall& call) {
  GK_RETURN_IF_ERROR(InferRankOfInput(call));
  const std::optional<Dims> sizes = call.Elements(1);
  if (!sizes || !call.shape(0)) return OkStatus();
  return ResizeAxes(call, sizes->size(), [&](size_t i, const Dim&) { return (*sizes)[i]; });
}

Status InferGridSample(OpCall& call) {
  if (call.type(1).rank() < 3) return InferRankOfInput(call);
  Dims shape = {call.dim(0, 0), call.dim(0, 1)};
  shape.insert(shape.end(), call.shape(1)->begin() + 1, call.shape(1)->end() - 1);
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

Status InferAffineGrid(OpCall& call) {
  if (std::optional<Dims> shape = call.Elements(1); shape && shape->size() > 2) {
    shape->erase(shape->begin() + 1);
    shape->emplace_back(std::ssize(*shape) - 1);
    call.result().shape = std::move(shape);
  }
  return InferDTypeOfInput(call);
}

Status InferCol2Im(OpCall& call) {
  std::optional<Dims> shape = call.Elements(1);
  const std::optional<Dims> block = call.Elements(2);
  if (shape)
    shape->insert(shape->begin(), {call.dim(0, 0), block ? call.dim(0, 1).ExactDiv(Product(*block)) : Dim()});
  call.result() = {call.type(0).dtype, std::move(shape)};
  return OkStatus();
}

Status InferRoiAlign(OpCall& call) {
  call.result().shape = {call.dim(1, 0), call.dim(0, 1), call.Int("output_height", 1),
                         call.Int("output_width", 1)};
  return InferDTypeOfInput(call);
}

Status InferMaxRoiPool(OpCall& call) {
  if (const Numbers pooled = AttributeOr(call.attributes(), "pooled_shape", Numbers()); pooled.size() == 2)
    call.result().shape = {call.dim(1, 0), call.dim(0, 1), pooled[0], pooled[1]};
  return InferDTypeOfInput(call);
}

Status InferNonMaxSuppression(OpCall& call) {
  call.result() = {DType::kI64, Dims{Dim(), 3}};
  return OkStatus();
}

Status InferImageDecoder(OpCall& call) {
  call.result() = {DType::kU8, Dims{Dim(), Dim(), call.Text("pixel_format") == "Grayscale" ? 1 : 3}};
  return OkStatus();
}

}  // namespace

void AddImageOps(OnnxOps& ops) {
  ops.Add("Upsample", {.infer = InferResize});
  ops.AddEach({{"Upsample", 9}, {"Resize", 10}}, {.inputs = {2}, .infer = InferResize, .settings = {1}});
  ops.Add("Resize",
          {.since = 11, .inputs = {3, 4}, .infer = InferResize, .settings = {2, 3}, .omissible = {1, 2}});
  ops.Add("Resize", {.since = 13, .inputs = {1, 4}, .infer = InferResize, .settings = {2, 3}});
  ops.Add("CenterCropPad", {.since = 18, .inputs = {2}, .infer = InferCenterCropPad, .settings = {1}});
  ops.Add("GridSample", {.since = 16, .inputs = {2}, .infer = InferGridSample});
  ops.Add("AffineGrid", {.since = 20, .inputs = {2}, .infer = InferAffineGrid, .settings = {1}});
  ops.Add("Col2Im", {.since = 18, .inputs = {3}, .infer = InferCol2Im, .settings = {1, 2}});
  ops.Add("RoiAlign", {.since = 10, .inputs = {3}, .infer = InferRoiAlign});
  ops.Add("MaxRoiPool", {.inputs = {2}, .infer = InferMaxRoiPool});
  ops.Add("NonMaxSuppression", {.since = 10, .inputs = {2, 5}, .infer = InferNonMaxSuppression});
  ops.Add("ImageDecoder", {.since = 20, .infer = InferImageDecoder});
}

}  // namespace graphkiln::ops
