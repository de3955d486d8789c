// Ops with regions. Each is pure in itself; the nodes in its regions may not be.
#include "core/ops/control_flow.h"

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

// The rows that the turns give, joined along a new axis. After no turn, runtimes guess the shape.
Type Stacked(const Type& row, const Dim& turns, int64_t axis) {
  Type stacked{row.dtype};
  if (!row.shape || !turns.IsAtLeast(1) || !Axis(axis, row.shape->size() + 1).ok()) return stacked;
  stacked.shape = WithoutLocals(row).shape;
  stacked.shape->insert(stacked.shape->begin() + static_cast<int64_t>(*Axis(axis, row.shape->size() + 1)),
                        turns);
  return stacked;
}

// A carried value ends as it began, or as some turn left it.
Type Carried(const Type& first, const Type& next) { return {next.dtype, EitherOf(first, next).shape}; }

Status InferLoop(OpCall& call) {
  const std::vector<Type> body = call.RegionResults("body");  // The condition comes first.
  const size_t carried = call.input_count() - 2;
  const bool runs_through =
      !body.empty() && body[0].elements == Dims{1} && (!call.has(1) || call.Flag(1) == true);
  for (size_t i = 0; i + 1 < body.size(); ++i) {
    call.result(i) = i < carried ? Carried(call.type(i + 2), body[i + 1])
                                 : Stacked(body[i + 1], runs_through ? call.Element(0) : Dim(), 0);
  }
  return OkStatus();
}

Status InferScan(OpCall& call) {
  const std::vector<Type> body = call.RegionResults("body");
  for (size_t i = 0; i < body.size(); ++i) call.result(i).dtype = body[i].dtype;
  const int64_t scanned = call.Int("num_scan_inputs", 0);
  if (call.opset() < 9 || scanned < 1 || std::cmp_greater(scanned, call.input_count())) return OkStatus();
  const size_t carried = call.input_count() - scanned;
  const Dim turns = call.dim(carried, ScanAxis(call, "scan_input_axes", 0));
  for (size_t i = 0; i < body.size(); ++i) {
    call.result(i) = i < carried ? Carried(call.type(i), body[i])
                                 : Stacked(body[i], turns, ScanAxis(call, "scan_output_axes", i - carried));
  }
  return OkStatus();
}

}  // namespace

bool IsSureToTurn(const OpCall& loop) {
  return (!loop.has(0) || loop.IsPositive(loop.Element(0))) && (!loop.has(1) || loop.Flag(1) == true);
}

int64_t ScanAxis(const OpCall& scan, std::string_view attribute, size_t position) {
  const auto* axes = FindAttribute<std::vector<int64_t>>(scan.attributes(), attribute);
  return axes != nullptr && position < axes->size() ? (*axes)[position] : 0;
}

void AddControlFlowOps(OnnxOps& ops) {
  ops.Add("If", {.outputs = {1, kMany}, .infer = InferIf});
  ops.Add("Loop", {.inputs = {2, kMany}, .outputs = {1, kMany}, .infer = InferLoop, .omissible = {0, 1}});
  ops.Add("Scan",
          {.since = 8, .inputs = {2, kMany}, .outputs = {1, kMany}, .infer = InferScan, .omissible = {0}});
  ops.Add("Scan", {.since = 9, .inputs = {1, kMany}, .outputs = {1, kMany}, .infer = InferScan});
}

}  // namespace graphkiln::ops
