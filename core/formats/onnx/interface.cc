// Edits the envelope's lists of inputs and outputs. The exporter then gives them their types.
#include <map>

#include "core/formats/onnx.h"
#include "core/formats/onnx/conversions.h"
#include "core/formats/onnx/envelope.h"

namespace graphkiln {
namespace {

using Declarations = std::map<std::string, onnx::ValueInfoProto>;

void ListOutputs(const std::vector<std::string>& names, onnx::GraphProto& proto) {
  Declarations declared;
  for (const auto* infos : {&proto.input(), &proto.output()}) {
    for (const onnx::ValueInfoProto& info : *infos) declared.try_emplace(info.name(), info);
  }
  for (const std::string& bytes : proto.value_info()) {
    if (onnx::ValueInfoProto info; Parse(bytes, info)) declared.try_emplace(info.name(), info);
  }
  proto.clear_output();
  for (const std::string& name : names) *proto.add_output() = declared[onnx::NameToOnnx(name)];
}

void ListInputs(const Graph& graph, onnx::ModelProto& model) {
  onnx::GraphProto& proto = *model.mutable_graph();
  const bool lists_weights = model.ir_version() < onnx::kIrWithSeparateInitializers;
  Declarations declared;
  for (const onnx::ValueInfoProto& input : proto.input()) declared.try_emplace(input.name(), input);
  proto.clear_input();
  absl::flat_hash_set<std::string> without_default;
  for (const ValueId param : graph.region(kMainRegion).params) {
    const std::string name = onnx::NameToOnnx(graph.name(param));
    if (lists_weights || !declared.contains(name)) without_default.insert(name);
    onnx::ValueInfoProto& input = *proto.add_input() = declared[name];
    input.set_name(name);
  }
  onnx::KeepIf(*proto.mutable_initializer(),
               [&](const onnx::TensorProto& weight) { return !without_default.contains(weight.name()); });
  for (const onnx::TensorProto& weight : proto.initializer()) {
    if (lists_weights && declared.contains(weight.name())) *proto.add_input() = declared[weight.name()];
  }
}

}  // namespace

size_t OutputCount(const OnnxEnvelope& envelope) { return envelope->model.graph().output_size(); }

void ChangeInterface(const OnnxEnvelope& envelope, const Graph& graph, const InterfaceChange& change) {
  envelope->has_new_interface = true;
  envelope->has_stale_sizes = change.changes_fixed_sizes;
  if (!change.outputs.empty()) ListOutputs(change.outputs, *envelope->model.mutable_graph());
  if (change.has_new_inputs) ListInputs(graph, envelope->model);
}

}  // namespace graphkiln
