// Ops that rescale a tensor by its own statistics, or by stored ones.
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

Status InferRmsNorm(OpCall& call) {
  call.result() = {call.type(1).dtype, call.shape(0)};
  return CheckAxis(call, -1);
}

}  // namespace

void AddNormalizationOps(OnnxOps& ops) {
  ops.AddEach({{"Softmax"}, {"LogSoftmax"}, {"Hardmax"}}, {.infer = InferSoftmax});
  ops.Add("BatchNormalization", {.inputs = {5}, .outputs = {1, 5}, .infer = InferLikeInput});
  ops.Add("BatchNormalization", {.since = 14, .inputs = {5}, .outputs = {1, 3}, .infer = InferLikeInput});
  ops.Add("LayerNormalization", {.since = 17, .inputs = {2, 3}, .outputs = {1, 3}, .infer = InferAlongAxis});
  ops.Add("RMSNormalization", {.since = 23, .inputs = {2}, .infer = InferRmsNorm});
  ops.Add("LpNormalization", {.infer = InferAlongAxis});
  ops.AddEach({{"InstanceNormalization"}, {"GroupNormalization", 18}},
              {.inputs = {3}, .infer = InferLikeInput});
  ops.AddEach({{"LRN"}, {"MeanVarianceNormalization", 9}}, {.infer = InferLikeInput});
}

}  // namespace graphkiln::ops
