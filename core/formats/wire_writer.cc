#include <bit>
#include <tuple>

#include "core/formats/wire.h"
#include "core/formats/wire_attributes.h"

namespace graphkiln {
namespace {

static_assert(static_cast<int>(Fill::kOnes) == v1::FILL_ONES &&
              static_cast<int>(Stage::kLoad) == v1::STAGE_LOAD);
static_assert(kTraitNames.size() == v1::Trait_MAX, "bit n of Traits is v1::Trait n + 1");

class Writer {
 public:
  explicit Writer(const Graph& graph) : graph_(graph) {}

  // The nodes pass through one message in turn.
  std::string EncodeMain() {
    v1::Region region;
    WriteAllButNodes(kMainRegion, region);
    std::string bytes = region.SerializeAsString();
    v1::Node proto;
    for (const NodeId node : graph_.region(kMainRegion).nodes) {
      proto.Clear();
      WriteNode(node, proto);
      bytes += FieldHeader(v1::Region::kNodesFieldNumber, proto.ByteSizeLong());
      std::ignore = proto.AppendToString(&bytes);
    }
    return bytes;
  }

 private:
  void WriteBody(RegionId id, v1::Region& proto) {
    WriteAllButNodes(id, proto);
    for (const NodeId node : graph_.region(id).nodes) WriteNode(node, *proto.add_nodes());
  }

  void WriteAllButNodes(RegionId id, v1::Region& proto) {
    const Region& region = graph_.region(id);
    proto.set_name(Text(region.name));
    for (const ValueId param : region.params) WriteValue(param, *proto.add_inputs());
    for (const ValueId constant : region.constants) {
      v1::Constant& entry = *proto.add_constants();
      entry.set_name(NameOf(constant));
      ToProto(*graph_.constant(constant), *entry.mutable_tensor());
    }

    for (const ValueId result : region.results) proto.add_outputs(NameOf(result));
  }

  std::string Text(Name name) const { return std::string(graph_.text(name)); }
  std::string NameOf(ValueId value) const { return value ? Text(graph_.value(value).name) : ""; }

  void WriteValue(ValueId value, v1::Value& proto) {
    if (!value) return;
    proto.set_name(NameOf(value));
    if (graph_.type(value) == Type()) return;
    std::string& type = type_texts_[graph_.value(value).type];
    if (type.empty()) type = ToString(graph_.type(value));
    proto.set_type(type);
  }

  void WriteNode(NodeId id, v1::Node& proto) {
    const Node& node = graph_.node(id);
    const Op& op = graph_.op(id);
    proto.set_op(op.name);
    proto.set_domain(op.domain);
    for (const ValueId input : node.inputs) proto.add_inputs(NameOf(input));
    for (const ValueId output : node.outputs) WriteValue(output, *proto.add_outputs());
    for (const Attribute& attribute : node.attributes) WriteAttribute(attribute, *proto.add_attributes());
    proto.set_name(Text(node.name));
    proto.set_scope(Text(node.scope));
    proto.set_source(Text(node.source));
    proto.set_origin(node.origin);
    for (Traits left = node.stated_traits; left != 0; left &= left - 1U) {
      proto.add_traits(static_cast<v1::Trait>(std::countr_zero(left) + 1));
    }
    proto.set_stage(static_cast<v1::Stage>(node.stage));
  }

  void WriteAttribute(const Attribute& attribute, v1::Attribute& proto) {
    proto.set_name(attribute.name);
    const auto* regions = std::get_if<std::vector<RegionId>>(&attribute.value);
    if (regions == nullptr) return ToProto(attribute.value, proto);
    for (const RegionId region : *regions) WriteBody(region, *proto.add_regions());
  }

  const Graph& graph_;
  SideTable<TypeId, std::string> type_texts_;
};

}  // namespace

std::string EncodeGraph(const Graph& graph) {
  v1::Graph proto;
  for (const auto& [domain, version] : graph.opsets()) {
    v1::Opset& opset = *proto.add_opsets();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  std::string bytes = proto.SerializeAsString();
  AppendField(bytes, v1::Graph::kMainFieldNumber, Writer(graph).EncodeMain());
  return bytes;
}

}  // namespace graphkiln
