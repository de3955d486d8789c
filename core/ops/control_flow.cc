// Ops with regions. Each is pure in itself; the nodes in its regions may not be.
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

Status InferIf(OpCall& call) {
  const std::vector<Type> if_true = call.RegionResults("then_branch");
  const std::vector<Type> if_false = call.RegionResults("else_branch");
  if (if_true.size() != call.output_count() || if_false.size() != call.output_count()) {
    return Invalid("it has {} outputs, but its branches give {} and {}", call.output_count(), if_true.size(),
                   if_false.size());
  }
  const std::optional<bool> condition = call.Flag(0);
  for (size_t i = 0; i < call.output_count(); ++i) {
    call.result(i) = condition ? (*condition ? if_true : if_false)[i] : EitherOf(if_true[i], if_false[i]);
  }
  return OkStatus();
}

// A carried value may change its shape with each turn, so only element types are certain.
Status InferLoop(OpCall& call) {
  const std::vector<Type> body = call.RegionResults("body");  // The condition comes first.
  for (size_t i = 1; i < body.size(); ++i) call.result(i - 1).dtype = body[i].dtype;
  return OkStatus();
}

Status InferScan(OpCall& call) {
  const std::vector<Type> body = call.RegionResults("body");
  for (size_t i = 0; i < body.size(); ++i) call.result(i).dtype = body[i].dtype;
  return OkStatus();
}

}  // namespace

void AddControlFlowOps(OnnxOps& ops) {
  ops.Add("If", {.outputs = {1, kMany}, .infer = InferIf});
  ops.Add("Loop", {.inputs = {2, kMany}, .outputs = {1, kMany}, .infer = InferLoop, .omissible = {0, 1}});
  ops.Add("Scan",
          {.since = 8, .inputs = {2, kMany}, .outputs = {1, kMany}, .infer = InferScan, .omissible = {0}});
  ops.Add("Scan", {.since = 9, .inputs = {1, kMany}, .outputs = {1, kMany}, .infer = InferScan});
  ops.Add("SequenceMap", {.since = 17, .inputs = {1, kMany}, .outputs = {1, kMany}});
}

}  // namespace graphkiln::ops
