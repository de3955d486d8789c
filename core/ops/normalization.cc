// Ops that rescale a tensor by its own statistics, or by stored ones, and the losses built on them.
#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status InferAlongAxis(OpCall& call) {
  GK_RETURN_IF_ERROR(CheckAxis(call, -1));
  return InferLikeInput(call);
}

// Before opset 11 the axis is where the input is cut into a matrix, and may come after the last one.
Status InferSoftmax(OpCall& call) {
  if (call.opset() >= 11 || call.type(0).rank() != call.Int("axis", 1)) {
    GK_RETURN_IF_ERROR(CheckAxis(call, call.opset() >= 13 ? -1 : 1));
  }
  return InferLikeInput(call);
}

Status InferLayerNorm(OpCall& call) {
  GK_RETURN_IF_ERROR(InferAlongAxis(call));
  Type statistic{DTypeAttribute(call, "stash_type", DType::kF32), call.shape(0)};
  if (statistic.shape)
    std::ranges::fill(
        std::span(*statistic.shape).subspan(*Axis(call.Int("axis", -1), statistic.shape->size())), 1);
  for (const size_t output : {1, 2}) call.result(output) = statistic;
  return OkStatus();
}

Status InferBatchNorm(OpCall& call) {
  for (size_t i = 1; i < call.output_count(); ++i) call.result(i) = {call.type(3).dtype, call.shape(3)};
  return InferLikeInput(call);
}

Status InferLoss(OpCall& call) {
  call.result(0) = {call.type(0).dtype, call.Text("reduction", "mean") == "none" ? call.shape(1) : Dims()};
  call.result(1) = {call.type(0).dtype, call.shape(0)};
  return OkStatus();
}

Status InferRmsNorm(OpCall& call) {
  call.result() = {call.type(1).dtype, call.shape(0)};
  return CheckAxis(call, -1);
}

}  // namespace

void AddNormalizationOps(OnnxOps& ops) {
  ops.AddEach({{"Softmax"}, {"LogSoftmax"}, {"Hardmax"}}, {.infer = InferSoftmax});
  ops.Add("BatchNormalization",
          {.inputs = {5}, .outputs = {1, 5}, .infer = InferBatchNorm, .updated = {3, 4}});
  ops.Add("BatchNormalization",
          {.since = 14, .inputs = {5}, .outputs = {1, 3}, .infer = InferBatchNorm, .updated = {3, 4}});
  ops.Add("LayerNormalization", {.since = 17, .inputs = {2, 3}, .outputs = {1, 3}, .infer = InferLayerNorm});
  ops.Add("RMSNormalization", {.since = 23, .inputs = {2}, .infer = InferRmsNorm});
  ops.Add("NegativeLogLikelihoodLoss", {.since = 12, .inputs = {2, 3}, .infer = InferLoss});
  ops.Add("SoftmaxCrossEntropyLoss", {.since = 12, .inputs = {2, 3}, .outputs = {1, 2}, .infer = InferLoss});
  ops.Add("LpNormalization", {.infer = InferAlongAxis});
  ops.AddEach({{"InstanceNormalization"}, {"GroupNormalization", 18}},
              {.inputs = {3}, .infer = InferLikeInput});
  ops.AddEach({{"LRN"}, {"MeanVarianceNormalization", 9}}, {.infer = InferLikeInput});
}

}  // namespace graphkiln::ops
