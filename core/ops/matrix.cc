// Matrix products.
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
  if (call.type(0).rank() != 2) return OkStatus();
  Dims left = *call.shape(0);
  Dims right = call.type(1).rank() == 2 ? *call.shape(1) : Dims(2);
  if (call.Int("transA", 0) != 0) std::swap(left[0], left[1]);
  if (call.Int("transB", 0) != 0) std::swap(right[0], right[1]);
  return Multiply(std::move(left), std::move(right), call.result());
}

}  // namespace

void AddMatrixOps(OnnxOps& ops) {
  ops.Add("MatMul", {.inputs = {2}, .infer = InferMatMul});
  ops.Add("MatMulInteger", {.since = 10, .inputs = {2, 4}, .infer = InferMatMulInteger});
  ops.Add("QLinearMatMul", {.since = 10, .inputs = {8}, .infer = InferQLinearMatMul});
  ops.Add("Gemm", {.inputs = {3}, .infer = InferGemm});
  ops.Add("Gemm", {.since = 11, .inputs = {2, 3}, .infer = InferGemm});
  ops.Add("Einsum", {.since = 12, .inputs = {1, kMany}, .infer = InferDTypeOfInput});
  ops.Add("Det", {.since = 11, .infer = InferDTypeOfInput});
}

}  // namespace graphkiln::ops
