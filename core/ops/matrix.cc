// Matrix products.
#include <algorithm>
#include <map>

#include "core/ops/einsum.h"
#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// NumPy's matmul: a vector is a matrix whose extra axis is dropped from the result.
Status Multiply(Dims left, Dims right, Type& result) {
  if (left.empty() || right.empty()) return Invalid("it cannot multiply a scalar");
  const size_t left_axes = std::min<size_t>(left.size(), 2);
  const size_t right_axes = std::min<size_t>(right.size(), 2);
  if (!Unify(left.back(), right[right.size() - right_axes])) {
    return Invalid("the shapes {} and {} cannot be multiplied", ToString(left), ToString(right));
  }
  Dims matrix;
  if (left_axes == 2) matrix.push_back(left[left.size() - 2]);
  if (right_axes == 2) matrix.push_back(right.back());
  left.resize(left.size() - left_axes);
  right.resize(right.size() - right_axes);
  GK_ASSIGN_OR_RETURN(result.shape, Broadcast(left, right));
  result.shape->insert(result.shape->end(), matrix.begin(), matrix.end());
  return OkStatus();
}

Status MultiplyInputs(OpCall& call, size_t right, DType dtype) {
  call.result().dtype = dtype;
  return call.shape(0) && call.shape(right) ? Multiply(*call.shape(0), *call.shape(right), call.result())
                                            : OkStatus();
}

Status InferMatMul(OpCall& call) {
  GK_ASSIGN_OR_RETURN(const DType dtype, CommonDType(call));
  return MultiplyInputs(call, 1, dtype);
}

Status InferMatMulInteger(OpCall& call) { return MultiplyInputs(call, 1, DType::kI32); }
Status InferQLinearMatMul(OpCall& call) { return MultiplyInputs(call, 3, call.type(7).dtype); }

Status InferGemm(OpCall& call) {
  GK_ASSIGN_OR_RETURN(call.result().dtype, CommonDType(call));
  // Some opsets and runtimes take other ranks than 2 on the left, so an unknown rank says nothing.
  if (call.type(0).rank() != 2 && (call.opset() < 29 || !call.shape(0) || call.Int("transA", 0) != 0))
    return OkStatus();
  Dims left = *call.shape(0);
  Dims right = call.type(1).rank() == 2 ? *call.shape(1) : Dims(2);
  if (call.Int("transA", 0) != 0) std::swap(left[0], left[1]);
  if (call.Int("transB", 0) != 0) std::swap(right[0], right[1]);
  return Multiply(std::move(left), std::move(right), call.result());
}

Status InferGroupedMatMul(OpCall& call) {
  call.result().shape = {call.dim(0, 0), call.dim(2, 1), call.dim(1, call.Int("transB", 0) != 0 ? 1 : 2)};
  return InferDTypeOfInput(call);
}

Status InferDet(OpCall& call) {
  if (call.shape(0) && (call.type(0).rank() < 2 || !Unify(call.dim(0, -1), call.dim(0, -2))))
    return Invalid("{} is not the shape of square matrices", ToString(*call.shape(0)));
  if (call.type(0).rank() >= 2) call.result().shape = Dims(call.shape(0)->begin(), call.shape(0)->end() - 2);
  return InferDTypeOfInput(call);
}

// Every product of the three, as the sum that Einsum would write.
std::optional<Equation> EquationOfProduct(const OpCall& call) {
  if (call.Is("Einsum")) return ParseEquation(call.Text("equation"), call);
  if (call.Is("Gemm")) {
    return ParseEquation(fmt::format("{},{}->ik", call.Int("transA", 0) != 0 ? "ji" : "ij",
                                     call.Int("transB", 0) != 0 ? "kj" : "jk"),
                         call, 2);
  }
  const bool has_rows = call.type(0).rank() > 1;
  const bool has_columns = call.type(1).rank() > 1;
  return ParseEquation(fmt::format("...{0}j,...j{1}->...{0}{1}", has_rows ? "i" : "", has_columns ? "k" : ""),
                       call);
}

// Nothing if the inputs disagree on one.
std::optional<std::map<int, Dim>> LengthsOfLabels(const Equation& equation, const OpCall& call) {
  std::map<int, Dim> lengths;
  for (size_t i = 0; i < equation.inputs.size(); ++i) {
    for (size_t axis = 0; axis < equation.inputs[i].size(); ++axis) {
      Dim& length = lengths.try_emplace(equation.inputs[i][axis], 1).first->second;
      const StatusOr<std::optional<Dims>> both = Broadcast(Dims{length}, Dims{(*call.shape(i))[axis]});
      if (!both.ok()) return std::nullopt;
      length = (*both)->front();
    }
  }
  return lengths;
}

Status InferEinsum(OpCall& call) {
  const std::optional<Equation> equation = EquationOfProduct(call);
  if (const auto lengths = equation ? LengthsOfLabels(*equation, call) : std::nullopt) {
    Dims& shape = call.result().shape.emplace();
    for (const int label : equation->output) shape.push_back(lengths->at(label));
  }
  GK_ASSIGN_OR_RETURN(call.result().dtype, CommonDType(call));
  return OkStatus();
}

// A plain sum, for the small products in tables of positions and their like.
bool IsTooMuchWork(const OpCall& call) {
  constexpr int64_t kMostTerms = int64_t{1} << 22U;
  const std::optional<Equation> equation = EquationOfProduct(call);
  const auto lengths = equation ? LengthsOfLabels(*equation, call) : std::nullopt;
  if (!lengths || IsNotFloat(call)) return true;
  Dim terms = std::ssize(equation->inputs);
  for (const auto& [label, length] : *lengths) terms = terms * length;
  return !terms.IsAtLeast(1) || terms.constant().value_or(kMostTerms + 1) > kMostTerms ||
         (call.Is("Gemm") && call.has(2) && !Absorbs(call.result().shape, call.shape(2)));
}

std::optional<Tensor> EvaluateProduct(const OpCall& call) {
  if (IsTooMuchWork(call)) return std::nullopt;
  const Equation equation = *EquationOfProduct(call);
  const std::map<int, Dim> lengths = *LengthsOfLabels(equation, call);
  // For each term of the sum, the element that it has in a tensor with those labels.
  const auto places_in = [&](const std::vector<int>& labels, const Numbers& shape) {
    const Numbers own = Strides(shape);
    Numbers extent;
    Numbers strides;
    for (const auto& [label, length] : lengths) {
      extent.push_back(*length.constant());
      int64_t& stride = strides.emplace_back();
      for (size_t axis = 0; axis < labels.size(); ++axis)
        stride += labels[axis] == label && shape[axis] > 1 ? own[axis] : 0;
    }
    return Offsets(extent, strides);
  };
  const Numbers targets = places_in(equation.output, ResultShape(call));
  std::vector<double> terms(targets.size(), call.Float("alpha", 1));
  for (size_t i = 0; i < equation.inputs.size(); ++i) {
    const std::vector<double> elements = ReadElements<double>(*call.data(i));
    const Numbers places = places_in(equation.inputs[i], call.data(i)->shape);
    for (size_t term = 0; term < terms.size(); ++term) terms[term] *= elements[places[term]];
  }
  std::vector<double> sums(*Product(*call.result().shape).constant());
  if (const double beta = call.Float("beta", 1); call.Is("Gemm") && call.has(2) && beta != 0)
    std::ranges::transform(BroadcastElements<double>(call, 2), sums.begin(),
                           [&](double bias) { return beta * bias; });
  for (size_t term = 0; term < terms.size(); ++term) sums[targets[term]] += terms[term];
  return ResultFromElements(call, sums);
}

}  // namespace

void AddMatrixOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kCostly;
  const auto add = [&](std::string_view name, int since, Arity inputs, decltype(OpDef::infer) infer) {
    ops.Add(name, {.since = since,
                   .inputs = inputs,
                   .traits = kTraits | kApproximate,
                   .infer = infer,
                   .evaluate = EvaluateProduct,
                   .may_decline = IsTooMuchWork});
  };
  add("MatMul", 1, {2}, InferMatMul);
  add("Gemm", 1, {3}, InferGemm);
  add("Gemm", 11, {2, 3}, InferGemm);
  add("Einsum", 12, {1, kMany}, InferEinsum);
  ops.Add("MatMulInteger", {.since = 10, .inputs = {2, 4}, .traits = kTraits, .infer = InferMatMulInteger});
  ops.Add("QLinearMatMul", {.since = 10, .inputs = {8}, .traits = kTraits, .infer = InferQLinearMatMul});
  ops.Add("GroupedMatMul", {.since = 29, .inputs = {3, 4}, .traits = kTraits, .infer = InferGroupedMatMul});
  ops.Add("Det", {.since = 11, .infer = InferDet});
}

}  // namespace graphkiln::ops
