#include "client/cpp/float16.h"

#include "client/cpp/float16_choice.h"
#include "core/ir/op_call.h"
#include "core/ir/order.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"
#include "core/ops/analysis/shape_inference.h"

namespace graphkiln::client {
namespace {

constexpr std::string_view kFloat16Suffix = "_fp16";

// So that every weight has one form. A pipeline without folding leaves such nodes.
Status StoreFloatLiterals(Graph& graph) {
  for (const NodeId id : FindNodes(graph, "Constant")) {
    if (!graph.op(id).IsOnnx("Constant")) continue;
    const ValueId value = graph.node(id).outputs[0];
    const RegionId region = graph.node(id).region;
    std::optional<Tensor> tensor = graph.op(id).def->evaluate(OpCall(graph, id));
    if (!value || !tensor || tensor->dtype != DType::kF32) continue;
    graph.EraseNode(id);
    graph.AddConstant(region, value, *std::move(tensor));
  }
  return SortNodes(graph);
}

class Float16Converter {
 public:
  explicit Float16Converter(Graph& graph) : graph_(graph) {}

  // Comes after the nodes that it reads from.
  void Convert(NodeId id) {
    ValueList inputs = graph_.node(id).inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (IsFloat32Operand(graph_, id, i)) inputs[i] = Narrowed(inputs[i]);
    }
    graph_.SetInputs(id, std::move(inputs));
    for (const ValueId output : ValueList(graph_.node(id).outputs)) {
      if (!output || graph_.type(output).dtype != DType::kF32) continue;
      if (graph_.op(id).IsOnnx("Cast")) graph_.SetAttribute(id, "to", static_cast<int64_t>(DType::kF16));
      const ValueId narrow = AddTwin(output);
      graph_.MoveDefinition(output, narrow);
      graph_.RedirectUses(narrow, output);
      AddCast(narrow, output, graph_.node(id).region, Stage::kRun);
      widened_.push_back(output);
    }
  }

  // A value that nothing needs in float32 gives its name to its twin.
  void EraseUnusedCasts() {
    for (const ValueId value : widened_) {
      if (graph_.value(value).is_used()) continue;
      graph_.EraseNode(graph_.value(value).producer);
      graph_.SetName(twins_[value], graph_.value(value).name);
    }
  }

 private:
  ValueId AddTwin(ValueId value) {
    const ValueId twin =
        graph_.AddValue(graph_.names().Fresh(fmt::format("{}{}", graph_.name(value), kFloat16Suffix)));
    graph_.SetType(twin, Type{DType::kF16, graph_.type(value).shape});
    return twins_[value] = twin;
  }

  ValueId Narrowed(ValueId value) {
    if (!twins_[value])
      AddCast(value, AddTwin(value), graph_.value(value).region,
              IsKnownAtLoad(graph_, value) ? Stage::kLoad : Stage::kRun);
    return twins_[value];
  }

  void AddCast(ValueId from, ValueId to, RegionId region, Stage stage) {
    graph_.AddNode(region, {.op = graph_.InternOp(kOnnxDomain, "Cast"),
                            .inputs = {from},
                            .outputs = {to},
                            .attributes = {{"to", static_cast<int64_t>(graph_.type(to).dtype)}},
                            .stage = stage});
  }

  Graph& graph_;
  SideTable<ValueId, ValueId> twins_;  // In float16.
  ValueList widened_;
};

}  // namespace

std::vector<std::string> NamesLikeConvertedOnes(const Graph& graph) {
  std::vector<std::string> names;
  for (size_t index = 0; index < graph.value_capacity(); ++index) {
    const std::string_view name = graph.name(ValueId(index));
    if (name.find(kFloat16Suffix) != std::string_view::npos) names.emplace_back(name);
  }
  return names;
}

Status ConvertToFloat16(Graph& graph, const std::vector<std::string>& kept,
                        const std::vector<std::string>& reserved_names) {
  if (graph.has_stated_traits()) return Invalid("this needs a graph of ONNX's ops");
  for (const std::string& name : reserved_names) graph.names().Intern(name);
  GK_RETURN_IF_ERROR(StoreFloatLiterals(graph));
  GK_RETURN_IF_ERROR(InferAllTypes(graph).status());
  ForgetLocalSymbols(graph);
  GK_ASSIGN_OR_RETURN(const std::vector<NodeId> chosen, ChooseFloat16Nodes(graph, kept));
  Float16Converter converter(graph);
  for (const NodeId id : chosen) converter.Convert(id);
  converter.EraseUnusedCasts();
  return SortNodes(graph);
}

}  // namespace graphkiln::client
