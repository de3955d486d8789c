// Comparison and choice.
#include <functional>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status InferComparison(OpCall& call) {
  GK_RETURN_IF_ERROR(InferBroadcast(call));
  call.result().dtype = DType::kBool;
  return OkStatus();
}

Status InferEqual(OpCall& call) {
  GK_RETURN_IF_ERROR(InferComparison(call));
  call.result().elements = CombineElements(call, [](const Dim& a, const Dim& b) -> Dim {
    if (ProvablyEqual(a, b)) return 1;
    return (a - b).IsAtLeast(1) || (b - a).IsAtLeast(1) ? 0 : Dim();
  });
  return OkStatus();
}

// The comparison holds where sign * (a - b) is at least `margin`.
template <int kSign, int kMargin>
Status InferOrdering(OpCall& call) {
  GK_RETURN_IF_ERROR(InferComparison(call));
  call.result().elements = CombineElements(call, [](const Dim& a, const Dim& b) -> Dim {
    const Dim lead = (a - b) * kSign;
    if (lead.IsAtLeast(kMargin)) return 1;
    return (lead * -1).IsAtLeast(1 - kMargin) ? 0 : Dim();
  });
  return OkStatus();
}

std::optional<Tensor> EvaluateNot(const OpCall& call) {
  Numbers elements = ReadElements<int64_t>(*call.data(0));
  for (int64_t& element : elements) element = element == 0 ? 1 : 0;
  return ResultFromElements(call, elements);
}

Status RequireBool(const OpCall& call) {
  const DType dtype = call.type(0).dtype;
  if (dtype == DType::kBool || dtype == DType::kUnknown) return OkStatus();
  return Invalid("its first input must be bool, not {}", ToString(dtype));
}

Status InferConnective(OpCall& call) {
  GK_RETURN_IF_ERROR(RequireBool(call));
  return InferComparison(call);
}

Status InferNot(OpCall& call) {
  GK_RETURN_IF_ERROR(InferConnective(call));
  call.result().elements = call.type(0).elements;
  if (call.result().elements) {
    for (Dim& element : *call.result().elements) element = 1 - element;
  }
  return OkStatus();
}

Status InferWhere(OpCall& call) {
  GK_RETURN_IF_ERROR(RequireBool(call));
  GK_ASSIGN_OR_RETURN(call.result().dtype, CommonDType(call, 1));
  GK_ASSIGN_OR_RETURN(call.result().shape, BroadcastInputs(call));
  const std::optional<Dims> conditions = SpreadElements(call, 0);
  const std::optional<Dims> if_true = SpreadElements(call, 1);
  const std::optional<Dims> if_false = SpreadElements(call, 2);
  if (!conditions || !if_true || !if_false) return OkStatus();
  Dims& chosen = call.result().elements.emplace(conditions->size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    if ((*conditions)[i].constant()) chosen[i] = ((*conditions)[i].Is(0) ? *if_false : *if_true)[i];
  }
  return OkStatus();
}

std::optional<Tensor> EvaluateWhere(const OpCall& call) {
  return WithComputeType(call.result().dtype, [&]<typename T>(T) -> std::optional<Tensor> {
    const std::vector<T> conditions = BroadcastElements<T>(call, 0);
    const std::vector<T> if_true = BroadcastElements<T>(call, 1);
    std::vector<T> chosen = BroadcastElements<T>(call, 2);
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (conditions[i] != 0) chosen[i] = if_true[i];
    }
    return ResultFromElements(call, chosen);
  });
}

}  // namespace

void AddLogicOps(OnnxOps& ops) {
  const auto add = [&](std::string_view name, int since, size_t inputs, decltype(OpDef::infer) infer,
                       decltype(OpDef::evaluate) evaluate, Traits laws = 0) {
    ops.Add(name, {.since = since,
                   .inputs = {inputs},
                   .traits = kPure | kElementwise | laws,
                   .infer = infer,
                   .evaluate = evaluate});
  };
  add("Equal", 1, 2, InferEqual, EvaluateBroadcast<std::equal_to<>>, kCommutative);
  add("Less", 1, 2, InferOrdering<-1, 1>, EvaluateBroadcast<std::less<>>);
  add("Greater", 1, 2, InferOrdering<1, 1>, EvaluateBroadcast<std::greater<>>);
  add("LessOrEqual", 12, 2, InferOrdering<-1, 0>, EvaluateBroadcast<std::less_equal<>>);
  add("GreaterOrEqual", 12, 2, InferOrdering<1, 0>, EvaluateBroadcast<std::greater_equal<>>);
  add("And", 1, 2, InferConnective, EvaluateBroadcast<std::logical_and<>>, kCommutative | kOneIsNeutral);
  add("Or", 1, 2, InferConnective, EvaluateBroadcast<std::logical_or<>>, kCommutative | kZeroIsNeutral);
  add("Xor", 1, 2, InferConnective, EvaluateBroadcast<std::not_equal_to<>>, kCommutative | kZeroIsNeutral);
  add("Not", 1, 1, InferNot, EvaluateNot, kSelfInverse);
  add("Where", 9, 3, InferWhere, EvaluateWhere);
}

}  // namespace graphkiln::ops
