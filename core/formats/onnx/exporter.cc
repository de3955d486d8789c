// Edits the envelope's messages in place, so that whatever no pass touched stays as it came.
#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/formats/onnx/conversions.h"
#include "core/formats/onnx/envelope.h"
#include "core/formats/onnx/value_infos.h"
#include "core/ir/load_stage.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"

namespace graphkiln::onnx {
namespace {

// The oldest IR version that has the opset's element types, and at least 8.
int64_t IrVersionFor(int64_t opset) {
  constexpr std::array kFirstOpsets = {19, 21, 23, 24, 25, 28};
  return 8 + std::ranges::count_if(kFirstOpsets, [&](int first) { return first <= opset; });
}

void StartModel(const Graph& graph, ModelProto& model) {
  Opsets opsets = graph.opsets();
  opsets.emplace(kOnnxDomain, graph.opset(kOnnxDomain));
  for (const NodeId node : AllNodes(graph)) opsets.emplace(graph.op(node).domain, graph.op(node).version);
  model.set_ir_version(IrVersionFor(graph.opset(kOnnxDomain)));
  model.set_producer_name("graphkiln");
  for (const auto& [domain, version] : opsets) {
    OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(NameToOnnx(domain));
    opset.set_version(version);
  }
}

Status RaiseOpset(int64_t opset, ModelProto& model) {
  int64_t declared = 1;
  for (OperatorSetIdProto& entry : *model.mutable_opset_import()) {
    if (DomainFromOnnx(entry.domain()) == kOnnxDomain) declared = std::max(declared, entry.version());
  }
  if (declared >= opset) return OkStatus();
  if (!model.functions().empty() || !model.training_info().empty())
    return Invalid("the opset cannot be raised while the model has local functions or training steps");
  for (OperatorSetIdProto& entry : *model.mutable_opset_import()) {
    if (DomainFromOnnx(entry.domain()) == kOnnxDomain) entry.set_version(opset);
  }
  model.set_ir_version(std::max(model.ir_version(), IrVersionFor(opset)));
  return OkStatus();
}

bool HasItsNodesInOrder(const Graph& graph, const Envelope& envelope) {
  uint32_t count = 0;
  const auto is_next = [&](NodeId id) {
    return graph.node(id).origin == ++count && graph.node(id).stage == Stage::kRun;
  };
  return std::ranges::all_of(AllNodes(graph), is_next) && count == envelope.nodes.size();
}

void ForgetDeclaredSizes(ValueInfoProto& info) {
  if (!info.type().tensor_type().has_shape()) return;
  for (auto& dim : *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
    dim.clear_dim_value();
}

class Exporter {
 public:
  Exporter(const Graph& graph, Envelope& envelope, StatedShapes stated)
      : graph_(graph),
        envelope_(envelope),
        initializers_were_inputs_(InitializersAreInputs()),
        value_infos_(graph, stated) {}

  Status WriteGraph(RegionId id, GraphProto& proto, bool is_new) {
    const Region& region = graph_.region(id);
    for (const ValueId value : ValuesOf(graph_, id)) by_name_[graph_.value(value).name] = value;

    if (is_new) DeclareInterface(region, proto);
    if (envelope_.has_stale_sizes && region.owner) {
      std::ranges::for_each(*proto.mutable_input(), ForgetDeclaredSizes);
      std::ranges::for_each(*proto.mutable_output(), ForgetDeclaredSizes);
    }
    GK_RETURN_IF_ERROR(NameInterface(region, proto));

    GK_RETURN_IF_ERROR(WriteStoredValues(id, proto));
    NodeProto scratch;
    for (const NodeId node : region.nodes) {
      if (graph_.node(node).stage == Stage::kLoad) continue;
      const Status status = IsStandIn(node) ? CheckStandIn(node) : WriteNode(node, scratch, proto);
      if (!status.ok()) return At(Describe(graph_, node), status);
    }
    WriteValueInfos(id, proto);
    return OkStatus();
  }

 private:
  std::string NameOf(ValueId value) const { return value ? NameToOnnx(graph_.name(value)) : ""; }
  ValueId Find(std::string_view onnx_name) const {
    return by_name_[graph_.names().Find(NameFromOnnx(onnx_name))];
  }
  bool IsWritten(ValueId value) const {
    return !IsKnownAtLoad(graph_, value) || IsNeededAtRun(graph_, value);
  }
  bool InitializersAreInputs() const { return envelope_.model.ir_version() < kIrWithSeparateInitializers; }

  bool Fits(ValueId value, const ValueInfoProto& info) const {
    UsesOfSizeNames names;
    return Unify(graph_.type(value), TypeFromOnnx(info.type(), names)).has_value();
  }

  bool IsStandIn(NodeId node) const {
    return graph_.op(node).domain == kStandInDomain && graph_.op(node).name == kStandInOp;
  }
  Status CheckStandIn(NodeId id) const {
    const Node& node = graph_.node(id);
    if (node.outputs.size() == 1 && already_stored_[node.outputs[0]]) return OkStatus();
    return Invalid("the initializer that it stands for is not in this graph");
  }

  void WriteValueInfos(RegionId region, GraphProto& proto) {
    ValueInfoProto info;
    KeepIf(*proto.mutable_value_info(), [&](std::string& bytes) {
      if (!Parse(bytes, info)) return false;
      const ValueId value = Find(info.name());
      if (!value) return !envelope_.has_stale_sizes && envelope_.foreign_value_infos.contains(info.name());
      if (!IsWritten(value)) return false;
      if (value_infos_.States(value)) {
        value_infos_.Restate(value, info);
        has_value_info_[value] |= graph_.value(value).region == region;
      } else if (envelope_.has_stale_sizes) {
        if (!info.type().has_tensor_type()) return false;
        info.mutable_type()->mutable_tensor_type()->clear_shape();
      } else {
        // One that contradicts inference was stale all along, and could now make a runtime refuse the model.
        return Fits(value, info);
      }
      bytes = info.SerializeAsString();
      return value_infos_.States(value) || Fits(value, info);
    });
    for (const NodeId node : graph_.region(region).nodes) {
      for (const ValueId value : graph_.node(node).outputs) {
        if (value && value_infos_.States(value) && !has_value_info_[value])
          proto.add_value_info(value_infos_.SerialisedEntry(value));
      }
    }
  }

  void Declare(ValueId value, ValueInfoProto& info) const {
    info.set_name(NameOf(value));
    if (graph_.type(value).dtype != DType::kUnknown) TypeToOnnx(graph_.type(value), *info.mutable_type());
  }

  // An output keeps the names of the dimensions that are still open.
  void DeclareSizes(ValueId value, ValueInfoProto& info) const {
    if (!info.type().tensor_type().has_shape()) return Declare(value, info);
    TensorShapeProto& shape = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
    for (int axis = 0; axis < shape.dim_size(); ++axis) {
      const Dim size = graph_.type(value).dim(axis);
      const bool is_input = graph_.value(value).is_param;
      const bool is_stale = envelope_.has_stale_sizes && shape.dim(axis).has_dim_value() &&
                            (!is_input || graph_.type(value).shape);
      if (size.constant() || is_stale || (is_input && size.known()))
        DimToOnnx(size, *shape.mutable_dim(axis));
    }
  }

  // Runtimes refuse a model whose input cannot take its own default.
  Status CheckDefault(ValueId input, const TensorProto& value) const {
    const Dims shape(value.dims().begin(), value.dims().end());
    if (Unify(graph_.type(input), {.shape = shape})) return OkStatus();
    return Invalid("the input {} cannot have the shape {}, since its default has {}",
                   Cite(graph_.name(input)), ToString(*AsDeclared(graph_.type(input)).shape),
                   ToString(shape));
  }

  void DeclareInterface(const Region& region, GraphProto& proto) const {
    proto.set_name(region.name ? NameToOnnx(graph_.text(region.name)) : "graph");
    for (const ValueId param : region.params) Declare(param, *proto.add_input());
    for (const ValueId result : region.results) Declare(result, *proto.add_output());
  }

  // Names differ from the file's only where a body's value hid an outer one.
  Status NameInterface(const Region& region, GraphProto& proto) const {
    absl::flat_hash_map<std::string, TensorProto*> initializers;
    for (TensorProto& initializer : *proto.mutable_initializer())
      initializers[initializer.name()] = &initializer;
    if (initializers_were_inputs_ && !InitializersAreInputs())
      KeepIf(*proto.mutable_input(),
             [&](const ValueInfoProto& input) { return !initializers.contains(input.name()); });
    const bool is_changed = envelope_.has_new_interface && !region.owner;
    auto param = region.params.begin();
    for (ValueInfoProto& input : *proto.mutable_input()) {
      const auto stored = initializers.find(input.name());
      if (stored != initializers.end() && InitializersAreInputs()) continue;
      if (param == region.params.end()) return Internal("the compiled graph has lost an input");
      if (is_changed && stored != initializers.end())
        GK_RETURN_IF_ERROR(CheckDefault(*param, *stored->second));
      if (is_changed) DeclareSizes(*param, input);
      input.set_name(NameOf(*param++));
      if (stored != initializers.end()) stored->second->set_name(input.name());
    }
    if (std::ssize(region.results) < proto.output_size())
      return Internal("the compiled graph has lost an output");
    for (int i = 0; i < proto.output_size(); ++i) {
      ValueInfoProto& output = *proto.mutable_output(i);
      const ValueId result = region.results[i];
      output.set_name(NameOf(result));
      // A stale shape, or no type for what is now an initializer, would make checkers refuse the model.
      if (!Fits(result, output) || (IsKnownAtLoad(graph_, result) && !output.type().has_tensor_type())) {
        output.mutable_type()->mutable_tensor_type()->clear_shape();
        Declare(result, output);
      }
      if (is_changed) DeclareSizes(result, output);
    }
    return OkStatus();
  }

  // A name always means the same tensor, so an initializer that is still wanted is still right.
  Status WriteStoredValues(RegionId region, GraphProto& proto) {
    const auto is_wanted = [&](const auto& named) {
      const ValueId value = Find(named.name());
      return value && graph_.value(value).region == region && IsWritten(value);
    };
    KeepIf(*proto.mutable_initializer(), is_wanted);
    if (InitializersAreInputs()) KeepIf(*proto.mutable_input(), is_wanted);
    for (const TensorProto& initializer : proto.initializer())
      already_stored_[Find(initializer.name())] = true;
    for (const SparseTensorProto& sparse : proto.sparse_initializer()) {
      if (const ValueId value = Find(sparse.values().name())) already_stored_[value] = true;
    }

    for (const ValueId value : ValuesOf(graph_, region)) {
      if (!IsKnownAtLoad(graph_, value) || already_stored_[value] || !IsWritten(value)) continue;
      TensorProto tensor;
      if (const Tensor* constant = graph_.constant(value)) {
        GK_RETURN_IF_ERROR(
            At("the weight " + Cite(graph_.name(value)), TensorToOnnx(*constant, tensor, envelope_)));
      } else {
        GK_RETURN_IF_ERROR(
            TensorToOnnx({graph_.type(value).dtype, *graph_.type(value).static_shape()}, tensor, envelope_));
        envelope_.payloads.back().computed = value;
      }
      Store(value, std::move(tensor), proto);
    }
    return OkStatus();
  }

  void Store(ValueId value, TensorProto tensor, GraphProto& proto) const {
    if (InitializersAreInputs() &&
        graph_.value(value).region != kMainRegion) {  // A body can take no more inputs.
      NodeProto node;
      node.set_op_type("Constant");
      node.add_output(NameOf(value));
      AttributeProto& attribute = *node.add_attribute();
      attribute.set_name("value");
      attribute.set_type(AttributeProto::TENSOR);
      *attribute.mutable_t() = std::move(tensor);
      proto.add_node(node.SerializeAsString());
      return;
    }
    if (InitializersAreInputs()) Declare(value, *proto.add_input());
    tensor.set_name(NameOf(value));
    *proto.add_initializer() = std::move(tensor);
  }

  Status WriteNode(NodeId id, NodeProto& proto, GraphProto& parent) {
    const Node& node = graph_.node(id);
    const Op& op = graph_.op(id);
    const size_t index = node.origin - size_t{1};
    std::string bytes = index < envelope_.nodes.size() ? std::move(envelope_.nodes[index]) : std::string();
    if (!Parse(bytes, proto)) return Internal("its original no longer parses");
    if (node.name) proto.set_name(NameToOnnx(graph_.text(node.name)));
    if (op.domain != kOnnxDomain) proto.set_domain(NameToOnnx(op.domain));
    proto.set_op_type(NameToOnnx(op.name));
    proto.clear_input();
    proto.clear_output();
    for (const ValueId input : node.inputs) proto.add_input(NameOf(input));
    for (const ValueId output : node.outputs) proto.add_output(NameOf(output));
    GK_RETURN_IF_ERROR(WriteAttributes(node, proto));
    GK_ASSIGN_OR_RETURN(bytes, Serialize(proto));
    parent.add_node(std::move(bytes));
    return OkStatus();
  }

  Status WriteAttributes(const Node& node, NodeProto& proto) {
    absl::flat_hash_map<std::string, AttributeProto*> originals;
    for (AttributeProto& attribute : *proto.mutable_attribute()) originals[attribute.name()] = &attribute;
    for (const Attribute& attribute : node.attributes) {
      const auto original = originals.extract(NameToOnnx(attribute.name));
      AttributeProto& target = original ? *original.mapped() : *proto.add_attribute();
      target.set_name(NameToOnnx(attribute.name));
      if (const Status status = WriteAttribute(attribute.value, target); !status.ok())
        return At("attribute " + Cite(attribute.name), status);
    }
    KeepIf(*proto.mutable_attribute(),
           [&](const AttributeProto& attribute) { return !originals.contains(attribute.name()); });
    return OkStatus();
  }

  Status WriteAttribute(const AttributeValue& value, AttributeProto& proto) {
    const auto* regions = std::get_if<std::vector<RegionId>>(&value);
    if (regions == nullptr) {
      const StatusOr<AttributeValue> original = AttributeFromOnnx(proto, envelope_);
      return original.ok() && *original == value ? OkStatus() : AttributeToOnnx(value, proto, envelope_);
    }
    const bool is_new = !proto.has_g() && proto.graphs().empty();
    if (is_new) proto.set_type(regions->size() == 1 ? AttributeProto::GRAPH : AttributeProto::GRAPHS);
    if (regions->size() == 1 && (is_new || proto.has_g()))
      return WriteGraph(regions->front(), *proto.mutable_g(), is_new);
    for (int i = 0; i < std::ssize(*regions); ++i) {
      const bool adds = i == proto.graphs_size();
      GK_RETURN_IF_ERROR(
          WriteGraph((*regions)[i], adds ? *proto.add_graphs() : *proto.mutable_graphs(i), adds));
    }
    return OkStatus();
  }

  const Graph& graph_;
  Envelope& envelope_;
  const bool initializers_were_inputs_;
  SideTable<Name, ValueId> by_name_;  // The latest value of each name: regions side by side may share one.
  SideTable<ValueId, bool> already_stored_;
  ValueInfos value_infos_;
  SideTable<ValueId, bool> has_value_info_;
};

}  // namespace

Status Export(const Graph& graph, Envelope& envelope, bool states_all_shapes) {
  const bool is_new = !envelope.model.has_graph();
  if (is_new) StartModel(graph, envelope.model);
  StatedShapes stated = StatedShapes::kAll;
  if (!states_all_shapes)
    stated = HasItsNodesInOrder(graph, envelope) ? StatedShapes::kNone : StatedShapes::kLookalikes;
  Exporter exporter(graph, envelope, stated);
  GK_RETURN_IF_ERROR(RaiseOpset(graph.opset(kOnnxDomain), envelope.model));
  return exporter.WriteGraph(kMainRegion, *envelope.model.mutable_graph(), is_new);
}

}  // namespace graphkiln::onnx
