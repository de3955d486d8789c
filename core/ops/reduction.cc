// Ops that combine or rank elements along axes.
#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// No axes means all of them.
Status Reduce(OpCall& call, const Numbers& axes) {
  const Dims& input = *call.shape(0);
  GK_ASSIGN_OR_RETURN(const std::vector<bool> listed, AxisMask(axes, input.size()));
  Dims& shape = call.result().shape.emplace();
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!listed[axis] && !axes.empty()) {
      shape.push_back(input[axis]);
    } else if (call.Int("keepdims", 1) != 0) {
      shape.emplace_back(1);
    }
  }
  return OkStatus();
}

Status InferReduce(OpCall& call) {
  const std::optional<Numbers> axes = call.HasList("axes", 1) ? call.List("axes", 1) : Numbers();
  if (!axes || !call.shape(0))
    return call.Int("keepdims", 1) != 0 ? InferRankOfInput(call) : InferDTypeOfInput(call);
  if (axes->empty() && call.Int("noop_with_empty_axes", 0) != 0) return InferLikeInput(call);
  call.result().dtype = call.type(0).dtype;
  return Reduce(call, *axes);
}

Status InferArgExtreme(OpCall& call) {
  call.result().dtype = DType::kI64;
  return call.shape(0) ? Reduce(call, {call.Int("axis", 0)}) : OkStatus();
}

Status InferTopK(OpCall& call) {
  std::optional<Dims> shape = call.shape(0);
  if (shape) {
    GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", -1), shape->size()));
    const std::optional<Dims> k = call.has(1) ? call.Elements(1) : Dims{call.Int("k", 0)};
    (*shape)[axis] = k && k->size() == 1 ? k->front() : Dim();
  }
  call.result(0) = {call.type(0).dtype, shape};
  call.result(1) = {DType::kI64, shape};
  return OkStatus();
}

Status InferCumulative(OpCall& call) {
  const std::optional<Numbers> axis = call.Ints(1);
  if (axis && call.shape(0)) GK_RETURN_IF_ERROR(AxisMask(*axis, call.shape(0)->size()).status());
  return InferLikeInput(call);
}

}  // namespace

void AddReductionOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kReduction;
  for (const std::string_view name :
       {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
        "ReduceProd", "ReduceSum", "ReduceSumSquare"}) {
    const int axes_as_input = name == "ReduceSum" ? 13 : 18;
    ops.Add(name, {.traits = kTraits, .infer = InferReduce});
    ops.Add(
        name,
        {.since = axes_as_input, .inputs = {1, 2}, .traits = kTraits, .infer = InferReduce, .settings = {1}});
  }
  ops.AddEach({{"ArgMax"}, {"ArgMin"}}, {.traits = kTraits, .infer = InferArgExtreme});
  ops.Add("TopK", {.outputs = {2}, .infer = InferTopK});
  ops.Add("TopK", {.since = 10, .inputs = {2}, .outputs = {2}, .infer = InferTopK, .settings = {1}});
  ops.AddEach({{"CumSum", 11}, {"CumProd", 26}}, {.inputs = {2}, .infer = InferCumulative, .settings = {1}});
}

}  // namespace graphkiln::ops
