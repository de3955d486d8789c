// Raises a graph's ONNX opset. Each node is restated wherever a version changed the form or the meaning of
// its op.
#include <algorithm>

#include "core/ir/builder.h"
#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"
#include "core/ops/standard_ops.h"
#include "core/passes/pass.h"

namespace graphkiln {
namespace {

// One node, on its way into one version. The graph already has that version.
class Upgrade {
 public:
  Upgrade(Graph& graph, NodeId id, int64_t from, int64_t target)
      : graph_(graph), id_(id), from_(from), target_(target), builder_(graph, graph.node(id).region) {}

  OpCall call() const { return {graph_, id_}; }
  void Set(std::string_view name, AttributeValue value) { graph_.SetAttribute(id_, name, std::move(value)); }
  void Remove(std::string_view name) { graph_.RemoveAttribute(id_, name); }
  void Become(std::string_view op) { graph_.SetOp(id_, graph_.InternOp(kOnnxDomain, op)); }

  void SetInput(size_t position, ValueId value) {
    ValueList inputs = graph_.node(id_).inputs;
    inputs.resize(std::max(inputs.size(), position + 1));
    inputs[position] = value;
    graph_.SetInputs(id_, std::move(inputs));
  }
  void SetInput(size_t position, Tensor tensor) { SetInput(position, builder_.Constant(std::move(tensor))); }

  // A real number takes the first input's type.
  Status MoveToInput(std::string_view name, size_t position) {
    const Attributes& attributes = graph_.node(id_).attributes;
    if (const auto* list = FindAttribute<std::vector<int64_t>>(attributes, name)) {
      if (!list->empty()) SetInput(position, Int64Vector(*list));
    } else if (const auto* reals = FindAttribute<std::vector<double>>(attributes, name)) {
      SetInput(position, MakeTensor(DType::kF32, {std::ssize(*reals)}, *reals));
    } else if (const auto* real = FindAttribute<double>(attributes, name)) {
      const ValueId output = graph_.node(id_).outputs[0];
      const DType dtype =
          (IsFloat(call().type(0).dtype) || !output ? call().type(0) : graph_.type(output)).dtype;
      if (!IsFloat(dtype)) return Invalid("the element type of its input is unknown");
      SetInput(position, MakeTensor<double>(dtype, {}, {*real}));
    }
    Remove(name);
    return OkStatus();
  }

  Status RequireOneOutput() const {
    const ValueList& outputs = graph_.node(id_).outputs;
    const bool has_more = std::any_of(outputs.begin() + 1, outputs.end(), [&](ValueId output) {
      return output && (graph_.value(output).is_used() || !call().Is("Dropout"));
    });
    return has_more ? Invalid("its further outputs change their meaning") : OkStatus();
  }

  // The mask had the input's type, and a model may declare that even if nothing reads it.
  Status DropoutInto10() {
    GK_RETURN_IF_ERROR(RequireOneOutput());
    if (const ValueList& outputs = graph_.node(id_).outputs; outputs.size() > 1 && outputs[1])
      graph_.SetType(outputs[1], Type{DType::kBool, graph_.type(outputs[1]).shape});
    return OkStatus();
  }

  Status BatchNormInto14() {
    GK_RETURN_IF_ERROR(RequireOneOutput());
    Node node = graph_.node(id_);
    graph_.EraseNode(id_);
    node.outputs.resize(1);
    graph_.AddNode(node.region, node);
    return OkStatus();
  }

  Status ResizeInto11() {
    const Tensor* scales = call().data(1);
    if (call().Text("mode", "nearest") == "nearest") {
      const bool was_upsample = from_ < 10;
      if (!was_upsample && (scales == nullptr || std::ranges::any_of(ReadElements<double>(*scales),
                                                                     [](double scale) { return scale < 1; })))
        return Invalid("it may shrink an image, for which no later rounding is the same");
      Set("nearest_mode", "floor");
    }
    Set("coordinate_transformation_mode", "asymmetric");
    SetInput(2, graph_.node(id_).inputs[1]);
    SetInput(1, Tensor{DType::kF32, {0}});
    return OkStatus();
  }

  // Before, these took their input as a matrix whose rows are all the axes from `axis` on.
  Status SoftmaxInto13() {
    const int64_t axis = call().Int("axis", 1);
    Set("axis", int64_t{-1});
    const ValueId input = graph_.node(id_).inputs[0];
    const ValueId output = graph_.node(id_).outputs[0];
    if (!output || axis == -1 || call().type(0).rank() == axis + 1) return OkStatus();
    const Node old = graph_.node(id_);
    const std::string op = graph_.op(id_).name;
    const auto by_rows = [&](ValueId value) {
      const ValueId rows =
          builder_.Emit(op, {builder_.Emit("Flatten", {value}, {{"axis", axis}})}, old.attributes);
      return builder_.Emit("Reshape", {rows, builder_.Emit("Shape", {value})},
                           target_ < 14 ? Attributes() : Attributes{{"allowzero", int64_t{1}}});
    };
    const ValueId restored =
        target_ < 14 && NeedsAllowZero(axis) ? WhileNotEmpty(input, by_rows) : by_rows(input);
    graph_.EraseNode(id_);
    graph_.MoveDefinition(restored, output);
    return builder_.status();
  }

 private:
  // Whether a 0 in the input's shape might copy another size from the matrix.
  bool NeedsAllowZero(int64_t axis) const {
    const std::optional<Dims>& shape = graph_.type(graph_.node(id_).inputs[0]).shape;
    return !shape || shape->empty() ||
           !std::all_of(shape->begin() + (axis == 1 ? 1 : 0), shape->end(),
                        [&](const Dim& dim) { return graph_.IsPositive(dim); });
  }

  // Gives each empty axis the length 1 for a step that keeps the shape.
  template <typename Step>
  ValueId WhileNotEmpty(ValueId value, Step step) {
    const ValueId shape = builder_.Emit("Shape", {value});
    const ValueId zeros = builder_.Emit("Sub", {shape, shape});
    const ValueId missing = builder_.Emit("Cast", {builder_.Emit("Equal", {shape, zeros})},
                                          {{"to", static_cast<int64_t>(DType::kI64)}});
    const ValueId pads = builder_.Emit("Concat", {zeros, missing}, {{"axis", int64_t{0}}});
    return builder_.Emit("Slice", {step(builder_.Emit("Pad", {value, pads})), zeros, shape});
  }

  Graph& graph_;
  NodeId id_;
  int64_t from_;
  int64_t target_;
  Builder builder_;
};

struct OpsetChange {
  int version;
  std::string_view ops;  // Each between spaces.
  Status (*restate)(Upgrade& node);
};

Status MoveAxes(Upgrade& node) { return node.MoveToInput("axes", 1); }

Status RefuseIntegers(Upgrade& node) {
  const DType dtype = node.call().type(0).dtype;
  if (dtype == DType::kUnknown || IsFloat(dtype)) return OkStatus();
  return Invalid("later versions do not take {}", ToString(dtype));
}

constexpr auto kOpsetChanges = std::to_array<OpsetChange>({
    {9, " BatchNormalization ",
     [](Upgrade& node) {
       if (node.call().Int("spatial", 1) != 1) return Invalid("later versions have no spatial=0");
       node.Remove("spatial");
       return OkStatus();
     }},
    {9, " Upsample ", [](Upgrade& node) { return node.MoveToInput("scales", 1); }},
    {9, " Scan ", [](Upgrade&) { return Invalid("later versions have no batch axis"); }},
    {10, " Slice ",
     [](Upgrade& node) {
       GK_RETURN_IF_ERROR(node.MoveToInput("starts", 1));
       GK_RETURN_IF_ERROR(node.MoveToInput("ends", 2));
       return node.MoveToInput("axes", 3);
     }},
    {10, " TopK ",
     [](Upgrade& node) {
       node.SetInput(1, Int64Vector({node.call().Int("k", 0)}));
       node.Remove("k");
       return OkStatus();
     }},
    {10, " Upsample ",
     [](Upgrade& node) {
       node.Become("Resize");
       return OkStatus();
     }},
    {10, " Dropout ", [](Upgrade& node) { return node.DropoutInto10(); }},
    {11, " Clip ",
     [](Upgrade& node) {
       GK_RETURN_IF_ERROR(node.MoveToInput("min", 1));
       return node.MoveToInput("max", 2);
     }},
    {11, " Pad ",
     [](Upgrade& node) {
       GK_RETURN_IF_ERROR(node.MoveToInput("pads", 1));
       return node.MoveToInput("value", 2);
     }},
    {11, " Resize ", [](Upgrade& node) { return node.ResizeInto11(); }},
    {11, " Scatter ",
     [](Upgrade& node) {
       node.Become("ScatterElements");
       return OkStatus();
     }},
    {12, " Dropout ",
     [](Upgrade& node) {
       node.Remove("ratio");  // It counts only in training, which the earlier versions never do.
       return node.RequireOneOutput();
     }},
    {13, " Softmax LogSoftmax Hardmax ", [](Upgrade& node) { return node.SoftmaxInto13(); }},
    {13, " Squeeze Unsqueeze ReduceSum ", MoveAxes},
    {13, " Erf ", RefuseIntegers},
    {13, " Split ", [](Upgrade& node) { return node.MoveToInput("split", 1); }},
    {13, " Resize ",
     [](Upgrade& node) {
       return node.call().Text("coordinate_transformation_mode") == "tf_half_pixel_for_nn"
                  ? Invalid("later versions have no tf_half_pixel_for_nn")
                  : OkStatus();
     }},
    {14, " BatchNormalization ", [](Upgrade& node) { return node.BatchNormInto14(); }},
    {16, " RoiAlign ",
     [](Upgrade& node) {
       node.Set("coordinate_transformation_mode", "output_half_pixel");
       return OkStatus();
     }},
    {18,
     " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare ",
     MoveAxes},
    {18, " Split ",
     [](Upgrade& node) {
       if (!node.call().has(1)) node.Set("num_outputs", static_cast<int64_t>(node.call().output_count()));
       return OkStatus();
     }},
    {20, " DFT ",
     [](Upgrade& node) {
       node.SetInput(2, MakeTensor<int64_t>(DType::kI64, {}, {node.call().Int("axis", 1)}));
       node.Remove("axis");
       return OkStatus();
     }},
    {20, " GridSample ",
     [](Upgrade& node) {
       if (const std::string mode = node.call().Text("mode"); mode.starts_with("bi"))
         node.Set("mode", mode.substr(2));
       return OkStatus();
     }},
    {21, " GroupNormalization ",
     [](Upgrade&) { return Invalid("later versions scale each channel, and not each group"); }},
    {28, " ReduceLogSum ReduceLogSumExp ", RefuseIntegers},
    {29, " HammingWindow ",
     [](Upgrade& node) {
       // The defaults are 0.54 and 0.46 from here on.
       node.Set("alpha", double{25.0F / 46});
       node.Set("beta", double{21.0F / 46});
       return OkStatus();
     }},
});

// The opsets from which on ONNX Runtime 1.32 lacks an op that it has before.
constexpr auto kRuntimeGaps = std::to_array<std::pair<int, std::string_view>>({
    {22,
     " Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormal RandomNormalLike RandomUniform "
     "RandomUniformLike RoiAlign "},
    {25, " Swish "},
    {28, " DequantizeLinear Optional OptionalGetElement OptionalHasElement QuantizeLinear "},
});

bool IsAmong(const Op& op, std::string_view names) {
  return op.def != nullptr && names.find(' ' + op.name + ' ') != std::string_view::npos;
}

Status CheckRuntimeKeepsUp(const Graph& graph, int64_t from, int64_t target) {
  for (const auto& [version, names] : kRuntimeGaps) {
    if (version <= from || version > target) continue;
    for (const NodeId id : AllNodes(graph)) {
      if (!IsAmong(graph.op(id), names)) continue;
      return Invalid(
          "{} cannot go to opset {}: ONNX Runtime lacks the op there, and would not load the model; the "
          "highest target opset for it is {}, or for another runtime use the pipeline \"unguarded\"",
          Describe(graph, id), version, version - 1);
    }
  }
  return OkStatus();
}

Status RaiseByOne(Graph& graph, int64_t version, int64_t from, int64_t target) {
  graph.SetOpset(kOnnxDomain, version);
  for (const OpsetChange& change : kOpsetChanges) {
    if (change.version != version) continue;
    for (const NodeId id : AllNodes(graph)) {
      if (!IsAmong(graph.op(id), change.ops)) continue;
      const std::string place = fmt::format("{} cannot go to opset {}", Describe(graph, id), version);
      Upgrade node(graph, id, from, target);
      GK_RETURN_IF_ERROR(At(place, change.restate(node)));
    }
  }
  // A node may have lacked an attribute that is now an input, or been of an op that was unknown.
  for (const NodeId id : AllNodes(graph)) {
    if (const Status fits = VerifyArity(graph, id); !fits.ok())
      return At(fmt::format("in opset {}", version), fits);
  }
  return OkStatus();
}

}  // namespace

StatusOr<bool> UpgradeOpset(Graph& graph, PassContext& context) {
  const int64_t from = graph.opset(kOnnxDomain);
  const int64_t target = context.options.target_opset;
  if (target == 0 || target == from) return false;
  if (from < kFirstOnnxOpset || from > target)
    return Invalid("opset {} cannot become {}: it can only be raised, from {} on", from, target,
                   kFirstOnnxOpset);
  if (!context.options.is_unguarded && target <= kLastRuntimeOpset)
    GK_RETURN_IF_ERROR(CheckRuntimeKeepsUp(graph, from, target));
  for (int64_t version = from + 1; version <= target; ++version)
    GK_RETURN_IF_ERROR(RaiseByOne(graph, version, from, target));
  return true;
}

}  // namespace graphkiln
