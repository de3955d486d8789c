#include <set>

#include "core/base/text.h"
#include "core/formats/binder.h"
#include "core/formats/onnx/conversions.h"
#include "core/formats/onnx/envelope.h"

namespace graphkiln::onnx {
namespace {

using NameSet = std::set<std::string_view>;

void AddNamesReadBy(const GraphProto& graph, NameSet& names) {
  for (const NodeProto& node : graph.node()) {
    names.insert(node.input().begin(), node.input().end());
    for (const AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) AddNamesReadBy(attribute.g(), names);
    }
  }
  for (const ValueInfoProto& output : graph.output()) names.insert(output.name());
}

// Values of the main graph that parts of the model outside the IR refer to by name.
NameSet NamesUsedByEnvelope(const ModelProto& model) {
  NameSet names;
  for (const TensorAnnotation& annotation : model.graph().quantization_annotation()) {
    names.insert(annotation.tensor_name());
    for (const StringStringEntryProto& entry : annotation.quant_parameter_tensor_names())
      names.insert(entry.value());
  }
  for (const TrainingInfoProto& training : model.training_info()) {
    AddNamesReadBy(training.initialization(), names);
    AddNamesReadBy(training.algorithm(), names);
    for (const StringStringEntryProto& binding : training.update_binding()) names.insert(binding.value());
  }
  for (const NodeProto& node : model.graph().node()) {
    if (node.device_configurations().empty()) continue;
    names.insert(node.input().begin(), node.input().end());
    names.insert(node.output().begin(), node.output().end());
  }
  return names;
}

NameSet TrainedInitializers(const ModelProto& model) {
  NameSet names;
  for (const TrainingInfoProto& training : model.training_info()) {
    for (const StringStringEntryProto& binding : training.initialization_binding())
      names.insert(binding.key());
    for (const StringStringEntryProto& binding : training.update_binding()) names.insert(binding.key());
  }
  return names;
}

class Importer {
 public:
  Importer(Envelope& envelope, Graph& graph)
      : envelope_(envelope), graph_(graph), binder_(graph), trained_(TrainedInitializers(*envelope.model)) {}

  Status Run() {
    GK_RETURN_IF_ERROR(ReadGraph(*envelope_.model->mutable_graph(), kMainRegion));
    // As further results they keep their names, and the exporter knows how many are real.
    for (const std::string_view name : NamesUsedByEnvelope(*envelope_.model)) {
      if (const ValueId value = binder_.Find(NameFromOnnx(name))) graph_.AddResult(kMainRegion, value);
    }
    return binder_.Finish();
  }

 private:
  // Every name is defined before any node is read, since a file need not be in order.
  Status ReadGraph(GraphProto& proto, RegionId region) {
    GK_RETURN_IF_ERROR(binder_.OpenRegion());
    graph_.SetName(region, graph_.names().Intern(NameFromOnnx(proto.name())));
    GK_RETURN_IF_ERROR(ReadInputsAndInitializers(proto, region));
    std::vector<ValueId> outputs;
    for (const NodeProto& node : proto.node()) {
      for (const std::string& name : node.output()) {
        GK_ASSIGN_OR_RETURN(outputs.emplace_back(), name.empty() ? ValueId() : DefineOutput(node, name));
      }
    }
    std::span<const ValueId> outputs_left = outputs;
    for (NodeProto& node : *proto.mutable_node()) {
      const Status status = ReadNode(node, outputs_left.first(node.output_size()), region);
      if (!status.ok()) return AtNode(node.op_type(), node.name(), status);
      outputs_left = outputs_left.subspan(node.output_size());
    }
    for (const ValueInfoProto& output : proto.output()) {
      if (output.name().empty()) return Invalid("an output has no name");
      graph_.AddResult(region, binder_.Use(NameFromOnnx(output.name())));
      NoteElementType(output);
    }
    for (const ValueInfoProto& info : proto.value_info()) {
      if (!NoteElementType(info)) envelope_.foreign_value_infos.insert(&info);
    }
    binder_.CloseRegion();
    return OkStatus();
  }

  Status ReadInputsAndInitializers(const GraphProto& proto, RegionId region) {
    absl::flat_hash_set<std::string_view> stored;
    for (const TensorProto& initializer : proto.initializer()) {
      if (!stored.insert(initializer.name()).second)
        return Invalid("the initializer {} is defined twice", Cite(initializer.name()));
    }
    absl::flat_hash_set<std::string_view> params;
    for (const ValueInfoProto& input : proto.input()) {
      if (envelope_.model->ir_version() < kIrWithSeparateInitializers && stored.contains(input.name()))
        continue;
      GK_ASSIGN_OR_RETURN(const ValueId param, binder_.DefineHiding(NameFromOnnx(input.name())));
      graph_.AddParam(region, param);
      // Runtimes hold the model's inputs to their shapes. A body's may differ from turn to turn.
      const Type type = TypeFromOnnx(input.type());
      graph_.SetType(param, region == kMainRegion ? type : Type{type.dtype});
      params.insert(input.name());
    }

    for (const TensorProto& initializer : proto.initializer()) {
      StatusOr<Tensor> tensor = TensorFromOnnx(initializer, envelope_);
      if (!tensor.ok()) return At("the initializer " + Cite(initializer.name()), tensor.status());
      if (params.contains(initializer.name())) {
        // Only a default, which the caller may override; but a default that breaks the input's shape is run
        // too.
        const ValueId param = binder_.Find(NameFromOnnx(initializer.name()));
        if (!Unify(graph_.type(param), tensor->type())) graph_.SetType(param, Type{tensor->dtype});
        continue;
      }
      GK_ASSIGN_OR_RETURN(const ValueId value, binder_.DefineHiding(NameFromOnnx(initializer.name())));
      if (region == kMainRegion && trained_.contains(initializer.name())) {
        AddStandIn(value, region);
      } else {
        graph_.AddConstant(region, value, *std::move(tensor));
      }
    }
    for (const SparseTensorProto& sparse : proto.sparse_initializer()) {
      if (params.contains(sparse.values().name())) continue;
      GK_ASSIGN_OR_RETURN(const ValueId value, binder_.Define(NameFromOnnx(sparse.values().name())));
      AddStandIn(value, region);
    }
    return OkStatus();
  }

  // The node is opaque, so it stays.
  void AddStandIn(ValueId value, RegionId region) {
    graph_.AddNode(region, {.op = graph_.InternOp(kStandInDomain, kStandInOp), .outputs = {value}});
  }

  // A body may reuse a name that the graph around it defines only later.
  StatusOr<ValueId> DefineOutput(const NodeProto& node, std::string_view onnx_name) {
    const std::string name = NameFromOnnx(onnx_name);
    StatusOr<ValueId> value = binder_.Define(name);
    if (!value.ok() && !graph_.value(binder_.Find(name)).region) value = binder_.DefineHiding(name);
    return value.ok() ? value : AtNode(node.op_type(), node.name(), value.status());
  }

  Status ReadNode(NodeProto& proto, std::span<const ValueId> outputs, RegionId region) {
    envelope_.nodes.push_back(&proto);
    Node node{.op = graph_.InternOp(DomainFromOnnx(proto.domain()), NameFromOnnx(proto.op_type())),
              .outputs = {outputs.begin(), outputs.end()},
              .name = graph_.names().Intern(NameFromOnnx(proto.name())),
              .scope = graph_.names().Intern(NameFromOnnx(ScopeOf(proto))),
              .origin = static_cast<uint32_t>(envelope_.nodes.size())};
    for (const std::string& input : proto.input()) node.inputs.push_back(binder_.Use(NameFromOnnx(input)));
    for (AttributeProto& attribute : *proto.mutable_attribute()) {
      const bool has_graphs = attribute.has_g() || !attribute.graphs().empty();
      StatusOr<AttributeValue> value =
          has_graphs ? ReadGraphs(attribute) : AttributeFromOnnx(attribute, envelope_);
      if (!value.ok()) return At("attribute " + Cite(attribute.name()), value.status());
      node.attributes.push_back({NameFromOnnx(attribute.name()), *std::move(value)});
    }
    graph_.AddNode(region, std::move(node));
    return OkStatus();
  }

  StatusOr<AttributeValue> ReadGraphs(AttributeProto& attribute) {
    std::vector<RegionId> regions;
    if (attribute.has_g()) {
      GK_RETURN_IF_ERROR(ReadGraph(*attribute.mutable_g(), regions.emplace_back(graph_.AddRegion())));
      return regions;
    }
    for (GraphProto& graph : *attribute.mutable_graphs()) {
      GK_RETURN_IF_ERROR(ReadGraph(graph, regions.emplace_back(graph_.AddRegion())));
    }
    return regions;
  }

  // Declared shapes are not believed: they go stale when people edit a model's inputs, and runtimes let them.
  bool NoteElementType(const ValueInfoProto& info) {
    const ValueId value = binder_.Find(NameFromOnnx(info.name()));
    if (value && graph_.value(value).producer)
      graph_.SetType(value, Type{DTypeFromOnnx(info.type().tensor_type().elem_type())});
    return static_cast<bool>(value);
  }

  Envelope& envelope_;
  Graph& graph_;
  Binder binder_;
  NameSet trained_;
};

}  // namespace

StatusOr<Graph> Import(Envelope& envelope, const OpRegistry& registry) {
  Opsets opsets = {{std::string(kOnnxDomain), 1}};  // As before opsets were named.
  for (const OperatorSetIdProto& opset : envelope.model->opset_import()) {
    int64_t& version = opsets[DomainFromOnnx(opset.domain())];
    version = std::max(version, opset.version());
  }
  Graph graph(registry, std::move(opsets));
  GK_RETURN_IF_ERROR(Importer(envelope, graph).Run());
  return graph;
}

}  // namespace graphkiln::onnx
