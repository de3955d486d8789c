#include <set>

#include "core/base/text.h"
#include "core/formats/binder.h"
#include "core/formats/onnx/conversions.h"
#include "core/formats/onnx/envelope.h"
#include "core/ir/search.h"

namespace graphkiln::onnx {
namespace {

using NameSet = std::set<std::string>;

void AddNamesReadBy(const GraphProto& graph, NameSet& names) {
  for (const std::string& bytes : graph.node()) {
    NodeProto node;
    if (!Parse(bytes, node)) continue;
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
  return names;
}

// ONNX lets a body reuse a name of the graph around it, and the IR does not.
void RenameHidingValues(Graph& graph, RegionId region, SideTable<Name, bool>& taken) {
  const std::vector<ValueId> values = ValuesOf(graph, region);
  for (const ValueId value : values) {
    if (taken[graph.value(value).name])
      graph.SetName(value, graph.names().Fresh(std::string(graph.name(value)) + ".inner"));
    taken[graph.value(value).name] = true;
  }
  for (const NodeId node : graph.region(region).nodes) {
    for (const RegionId body : RegionsOf(graph.node(node))) RenameHidingValues(graph, body, taken);
  }
  for (const ValueId value : values) taken[graph.value(value).name] = false;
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
      : envelope_(envelope),
        graph_(graph),
        binder_(graph),
        trained_(TrainedInitializers(envelope.model)),
        used_by_envelope_(NamesUsedByEnvelope(envelope.model)) {}

  Status Run() {
    GK_RETURN_IF_ERROR(ReadGraph(*envelope_.model.mutable_graph(), kMainRegion));
    // As further results they keep their names, and the exporter knows how many are real.
    for (const std::string& name : used_by_envelope_) {
      if (const ValueId value = binder_.Find(NameFromOnnx(name))) graph_.AddResult(kMainRegion, value);
    }
    if (SideTable<Name, bool> taken; graph_.has_bodies()) RenameHidingValues(graph_, kMainRegion, taken);
    if (!envelope_.model.functions().empty()) envelope_.needed_to_run = "local functions";
    return binder_.Finish();
  }

 private:
  Status ReadGraph(GraphProto& proto, RegionId region) {
    GK_RETURN_IF_ERROR(binder_.OpenRegion());
    graph_.SetName(region, graph_.names().Intern(NameFromOnnx(proto.name())));
    GK_RETURN_IF_ERROR(ReadInputsAndInitializers(proto, region));
    NodeProto node;
    for (std::string& bytes : *proto.mutable_node()) {
      if (!Parse(bytes, node)) return Invalid("a node is damaged");
      const Status status = ReadNode(node, envelope_.nodes.emplace_back(std::move(bytes)), region);
      if (!status.ok()) return AtNode(node.op_type(), node.name(), status);
    }
    google::protobuf::RepeatedPtrField<std::string>().Swap(proto.mutable_node());  // Clear would keep them.
    for (const ValueInfoProto& output : proto.output()) {
      if (output.name().empty()) return Invalid("an output has no name");
      graph_.AddResult(region, binder_.Use(NameFromOnnx(output.name())));
      NoteElementType(output);
    }
    ValueInfoProto info;
    for (const std::string& bytes : proto.value_info()) {
      if (!Parse(bytes, info)) return Invalid("an entry of value_info is damaged");
      if (!NoteElementType(info)) envelope_.foreign_value_infos.insert(info.name());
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
    UsesOfSizeNames size_names;
    for (const ValueInfoProto& input : proto.input()) {
      if (envelope_.model.ir_version() < kIrWithSeparateInitializers && stored.contains(input.name()))
        continue;
      GK_ASSIGN_OR_RETURN(const ValueId param, binder_.DefineHiding(NameFromOnnx(input.name())));
      graph_.AddParam(region, param);
      // Runtimes hold the model's inputs to their shapes. A body's may differ from turn to turn.
      const Type type = TypeFromOnnx(input.type(), size_names);
      graph_.SetType(param, region == kMainRegion ? type : Type{type.dtype});
      params.insert(input.name());
    }

    for (const TensorProto& initializer : proto.initializer()) {
      StatusOr<Tensor> tensor = TensorFromOnnx(initializer, envelope_);
      if (!tensor.ok()) return At("the initializer " + Cite(initializer.name()), tensor.status());
      if (params.contains(initializer.name())) {
        // Only a default, which the caller may override; but a default that breaks the input's shape is run
        // too.
        envelope_.needed_to_run = "default values of inputs";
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
    envelope_.needed_to_run = "sparse or trained initializers";
    graph_.AddNode(region, {.op = graph_.InternOp(kStandInDomain, kStandInOp), .outputs = {value}});
  }

  // `kept` is the last of the envelope's nodes.
  Status ReadNode(NodeProto& proto, std::string& kept, RegionId region) {
    if (!proto.output().empty()) graph_.names().Prefetch(proto.output(0));
    Node node{.op = graph_.InternOp(DomainFromOnnx(proto.domain()), NameFromOnnx(proto.op_type())),
              .name = graph_.names().Store(NameFromOnnx(proto.name())),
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
    for (const std::string& output : proto.output()) {
      GK_ASSIGN_OR_RETURN(node.outputs.emplace_back(),
                          output.empty() ? ValueId() : binder_.Define(NameFromOnnx(output)));
    }
    if (!proto.device_configurations().empty() && region == kMainRegion) {
      used_by_envelope_.insert(proto.input().begin(), proto.input().end());
      used_by_envelope_.insert(proto.output().begin(), proto.output().end());
    }
    if (!RegionsOf(node).empty()) kept = proto.SerializeAsString();  // Now without its bodies' nodes.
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
  NameSet used_by_envelope_;
};

}  // namespace

StatusOr<Graph> Import(Envelope& envelope, const OpRegistry& registry) {
  Opsets opsets = {{std::string(kOnnxDomain), 1}};  // As before opsets were named.
  for (const OperatorSetIdProto& opset : envelope.model.opset_import()) {
    int64_t& version = opsets[DomainFromOnnx(opset.domain())];
    version = std::max(version, opset.version());
  }
  Graph graph(registry, std::move(opsets));
  graph.names().Reserve(envelope.model.graph().node_size());
  GK_RETURN_IF_ERROR(Importer(envelope, graph).Run());
  return graph;
}

}  // namespace graphkiln::onnx
