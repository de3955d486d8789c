#include "core/base/text.h"
#include "core/formats/binder.h"
#include "core/formats/messages.h"
#include "core/formats/text/types.h"
#include "core/formats/wire.h"
#include "core/formats/wire_attributes.h"

namespace graphkiln {
namespace {

Status NotAGraph() { return Invalid("the graph is not a valid graphkiln.v1.Graph, or nests too deep"); }

class Reader {
 public:
  Reader(Graph& graph, Binder& binder, const std::stop_token& stop)
      : graph_(graph), binder_(binder), stop_(stop) {}

  // The nodes are in `proto`, or apart and still serialised.
  Status ReadRegion(const v1::Region& proto, const Pieces& nodes, RegionId region) {
    GK_RETURN_IF_ERROR(binder_.OpenRegion());
    graph_.SetName(region, graph_.names().Intern(proto.name()));
    for (const v1::Value& input : proto.inputs()) {
      GK_ASSIGN_OR_RETURN(const ValueId param, Define(input));
      graph_.AddParam(region, param);
    }
    for (const v1::Constant& constant : proto.constants()) {
      GK_ASSIGN_OR_RETURN(const ValueId value, binder_.Define(constant.name()));
      StatusOr<Tensor> tensor = FromProto(constant.tensor());
      if (!tensor.ok()) return At("the constant " + Cite(constant.name()), tensor.status());
      graph_.AddConstant(region, value, *std::move(tensor));
    }
    const auto read = [&](const v1::Node& node) {
      GK_RETURN_IF_ERROR(CheckStop(stop_));
      const Status status = ReadNode(node, region);
      return status.ok() ? status : AtNode(node.op(), node.name(), status);
    };
    for (const v1::Node& node : proto.nodes()) GK_RETURN_IF_ERROR(read(node));
    v1::Node node;
    for (const std::string_view bytes : nodes)
      GK_RETURN_IF_ERROR(Parse(bytes, node) ? read(node) : NotAGraph());
    for (const std::string& output : proto.outputs()) {
      if (output.empty()) return Invalid("an output has no name");
      graph_.AddResult(region, binder_.Use(output));
    }
    binder_.CloseRegion();
    return OkStatus();
  }

 private:
  StatusOr<ValueId> Define(const v1::Value& proto) {
    GK_ASSIGN_OR_RETURN(const ValueId value, binder_.Define(proto.name()));
    TypeId& type = types_[proto.type()];
    if (!type) {
      GK_ASSIGN_OR_RETURN(const Type parsed,
                          At("the value " + Cite(proto.name()), text::ParseType(proto.type())));
      type = graph_.InternType(parsed);
    }
    graph_.SetType(value, type);
    return value;
  }

  Status ReadNode(const v1::Node& proto, RegionId region) {
    if (!v1::Stage_IsValid(proto.stage()))
      return Invalid("stage {} is unknown", static_cast<int>(proto.stage()));
    if (!proto.outputs().empty()) graph_.names().Prefetch(proto.outputs(0).name());
    Node node{.op = graph_.InternOp(proto.domain(), proto.op()),
              .name = graph_.names().Store(proto.name()),
              .scope = graph_.names().Intern(proto.scope()),
              .source = graph_.names().Intern(proto.source()),
              .origin = proto.origin(),
              .stage = static_cast<Stage>(proto.stage())};
    for (const int trait : proto.traits()) {
      if (trait < 1 || trait > v1::Trait_MAX) return Invalid("trait {} is unknown", trait);
      node.stated_traits |= kTraitNames[trait - 1].first;
    }
    for (const std::string& input : proto.inputs()) node.inputs.push_back(binder_.Use(input));
    for (const v1::Value& output : proto.outputs()) {
      GK_ASSIGN_OR_RETURN(node.outputs.emplace_back(), output.name().empty() ? ValueId() : Define(output));
    }
    for (const v1::Attribute& attribute : proto.attributes()) {
      StatusOr<AttributeValue> value = ReadAttribute(attribute);
      if (!value.ok()) return At("attribute " + Cite(attribute.name()), value.status());
      node.attributes.push_back({attribute.name(), *std::move(value)});
    }
    graph_.AddNode(region, std::move(node));
    return OkStatus();
  }

  StatusOr<AttributeValue> ReadAttribute(const v1::Attribute& proto) {
    if ((proto.value_case() == v1::Attribute::VALUE_NOT_SET) == proto.regions().empty()) {
      return Invalid("it needs either a value or regions");
    }
    if (proto.regions().empty()) return FromProto(proto);
    std::vector<RegionId> regions;
    for (const v1::Region& region : proto.regions()) {
      GK_RETURN_IF_ERROR(ReadRegion(region, {}, regions.emplace_back(graph_.AddRegion())));
    }
    return regions;
  }

  Graph& graph_;
  Binder& binder_;
  const std::stop_token& stop_;
  absl::flat_hash_map<std::string, TypeId> types_;
};

}  // namespace

StatusOr<Graph> DecodeGraph(const Pieces& bytes, const OpRegistry& registry, const std::stop_token& stop) {
  v1::Graph proto;
  v1::Region main;
  const std::optional<Pieces> main_bytes = ParseExcept(bytes, v1::Graph::kMainFieldNumber, proto);
  const std::optional<Pieces> nodes =
      main_bytes ? ParseExcept(*main_bytes, v1::Region::kNodesFieldNumber, main) : std::nullopt;
  if (!nodes) return NotAGraph();
  if (main_bytes->empty()) return Invalid("there is no graph");

  Opsets opsets;
  for (const v1::Opset& opset : proto.opsets()) opsets[opset.domain()] = opset.version();
  Graph graph(registry, std::move(opsets));
  graph.names().Reserve(nodes->size());
  Binder binder(graph);
  GK_RETURN_IF_ERROR(Reader(graph, binder, stop).ReadRegion(main, *nodes, kMainRegion));
  GK_RETURN_IF_ERROR(binder.Finish());
  return graph;
}

}  // namespace graphkiln
