// BatchNormalization(Conv(x, w, b)) becomes Conv(x, w * k, (b - mean) * k + shift), where
// k = gain / sqrt(variance + epsilon). The new weights are load-stage ops: the server never sees their
// values.
#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/verifier.h"
#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {
namespace {

enum ConvInput : uint8_t { kImage, kFilter, kBias };
enum NormInput : uint8_t { kConvolved, kGain, kShift, kMean, kVariance };

double Epsilon(const Node& norm) { return AttributeOr(norm.attributes, "epsilon", double{1e-5F}); }

// Before opset 14, asking for more outputs is what selects training.
bool UsesStoredStatistics(const Node& norm) {
  return norm.outputs.size() == 1 && norm.outputs[0] && IntOr(norm.attributes, "training_mode", 0) == 0 &&
         IntOr(norm.attributes, "spatial", 1) == 1;
}

bool CanFold(const Graph& graph, const Node& conv, const Node& norm) {
  const Value& between = graph.value(norm.inputs[kConvolved]);
  if (between.use_count != 1 || between.is_result() || conv.region != norm.region) return false;
  if (!UsesStoredStatistics(norm) || !(Epsilon(norm) > 0) || !IsKnownAtLoad(graph, conv.inputs[kFilter]))
    return false;

  // In 16 bits, scaled weights could overflow or vanish.
  const Type& filter = graph.type(conv.inputs[kFilter]);
  if ((filter.dtype != DType::kF32 && filter.dtype != DType::kF64) || filter.rank() < 3) return false;
  const Type per_channel = {filter.dtype, Dims{filter.shape->front()}};
  const auto fits = [&](ValueId value) {
    return !value || (IsKnownAtLoad(graph, value) && graph.type(value) == per_channel);
  };
  return fits(conv.input(kBias)) && std::all_of(norm.inputs.begin() + kGain, norm.inputs.end(), fits);
}

StatusOr<ValueList> FoldedInputs(Graph& graph, const Node& conv, const Node& norm) {
  Builder b(graph, conv.region);
  b.set_scope(conv.scope);
  b.set_stage(Stage::kLoad);
  const Type& filter = graph.type(conv.inputs[kFilter]);
  std::vector<int64_t> along_channels(filter.shape->size(), 1);
  along_channels[0] = *filter.shape->front().constant();
  const std::string stem(graph.name(norm.outputs[0]));

  // One statement for each node: the order in which arguments are evaluated differs between compilers.
  const ValueId epsilon = b.Constant(MakeTensor<double>(filter.dtype, {}, {Epsilon(norm)}), "epsilon");
  const ValueId deviation = b.Emit("Sqrt", {b.Emit("Add", {norm.inputs[kVariance], epsilon})});
  const ValueId scale = b.Emit("Div", {norm.inputs[kGain], deviation});
  const ValueId column = b.Emit("Reshape", {scale, b.Constant(Int64Vector(along_channels), "shape")});
  const ValueId weight = b.Emit("Mul", {conv.inputs[kFilter], column}, {}, stem + ".weight");
  const ValueId centred = conv.input(kBias) ? b.Emit("Sub", {conv.inputs[kBias], norm.inputs[kMean]})
                                            : b.Emit("Neg", {norm.inputs[kMean]});
  const ValueId scaled = b.Emit("Mul", {centred, scale});
  const ValueId bias = b.Emit("Add", {scaled, norm.inputs[kShift]}, {}, stem + ".bias");
  GK_RETURN_IF_ERROR(b.status());
  return ValueList{conv.inputs[kImage], weight, bias};
}

}  // namespace

StatusOr<bool> FoldBatchNormIntoConv(Graph& graph, PassContext& context) {
  Status status;
  Rewriter rewriter(graph, context);
  rewriter.Sweep([&](NodeId norm) {
    if (!status.ok() || !graph.op(norm).IsOnnx("BatchNormalization")) return;
    const NodeId conv = rewriter.Producer(graph.node(norm).inputs[kConvolved], "Conv");
    if (!conv || !CanFold(graph, graph.node(conv), graph.node(norm))) return;
    // A filter that others read too is stored twice afterwards.
    const ValueId filter = graph.node(conv).inputs[kFilter];
    if (!context.budget.TryGrow(*graph.type(filter).byte_size(), BytesFreedByLastUse(graph, filter))) return;

    StatusOr<ValueList> inputs = FoldedInputs(graph, graph.node(conv), graph.node(norm));
    status = inputs.status();
    if (!status.ok()) return;
    rewriter.SetInputs(conv, *std::move(inputs));
    rewriter.MergeIntoProducer(norm);
  });
  GK_RETURN_IF_ERROR(status);
  return rewriter.changed();
}

}  // namespace graphkiln
