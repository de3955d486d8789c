#include "core/formats/onnx/functions.h"

#include <map>
#include <tuple>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "core/base/text.h"
#include "core/formats/messages.h"
#include "core/formats/onnx/conversions.h"

namespace graphkiln::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<std::string>;

// Functions that each call the next twice would make any size.
constexpr int kDeepestCall = 100;
constexpr size_t kMostInlinedNodes = 1'000'000;
constexpr size_t kMostInlinedBytes = size_t{512} << 20U;

template <typename Visitor>
Status ForEachBody(NodeProto& node, Visitor visit) {
  for (AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) GK_RETURN_IF_ERROR(visit(*attribute.mutable_g()));
    for (GraphProto& body : *attribute.mutable_graphs()) GK_RETURN_IF_ERROR(visit(body));
  }
  return OkStatus();
}

template <typename Visitor>
Status EditNodes(Nodes& nodes, Visitor edit) {
  NodeProto node;
  for (std::string& bytes : nodes) {
    if (!Parse(bytes, node)) return Invalid("a node is damaged");
    GK_RETURN_IF_ERROR(edit(node));
    GK_ASSIGN_OR_RETURN(bytes, Serialize(node));
  }
  return OkStatus();
}

// Every name of a value in the graph itself, apart from those in its nodes.
void ForEachName(GraphProto& graph, const auto& visit) {
  for (auto* infos : {graph.mutable_input(), graph.mutable_output()}) {
    for (ValueInfoProto& info : *infos) visit(*info.mutable_name());
  }
  for (std::string& bytes : *graph.mutable_value_info()) {
    ValueInfoProto info;
    if (!Parse(bytes, info)) continue;  // The importer reports it.
    visit(*info.mutable_name());
    bytes = info.SerializeAsString();
  }
  for (TensorProto& tensor : *graph.mutable_initializer()) visit(*tensor.mutable_name());
  for (SparseTensorProto& sparse : *graph.mutable_sparse_initializer())
    visit(*sparse.mutable_values()->mutable_name());
}

class FunctionInliner {
 public:
  explicit FunctionInliner(const ModelProto& model) {
    for (const FunctionProto& function : model.functions()) {
      // ONNX's own ops mean what the standard says, whatever a model defines.
      if (!DomainFromOnnx(function.domain()).empty())
        functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  Status NoteNames(GraphProto& graph) {
    ForEachName(graph, [&](const std::string& name) { taken_.insert(name); });
    return EditNodes(*graph.mutable_node(), [&](NodeProto& node) {
      taken_.insert(node.name());
      taken_.insert(node.output().begin(), node.output().end());
      return ForEachBody(node, [&](GraphProto& body) { return NoteNames(body); });
    });
  }

  Status Expand(const Nodes& nodes, int depth, Nodes& expanded) {
    if (depth > kDeepestCall)
      return Invalid("local functions call themselves, or nest deeper than the limit of {}", kDeepestCall);
    NodeProto node;
    for (const std::string& bytes : nodes) {
      if (!Parse(bytes, node)) return Invalid("a node is damaged");
      if (const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
          called != functions_.end()) {
        GK_ASSIGN_OR_RETURN(const Nodes body,
                            At("the function " + Cite(node.op_type()), BodyFor(node, *called->second)));
        GK_RETURN_IF_ERROR(Expand(body, depth + 1, expanded));
        continue;
      }
      GK_RETURN_IF_ERROR(ForEachBody(node, [&](GraphProto& body) {
        return Expand(std::exchange(*body.mutable_node(), {}), depth + 1, *body.mutable_node());
      }));
      expanded.Add(node.SerializeAsString());
    }
    return OkStatus();
  }

  uint32_t calls() const { return calls_; }

 private:
  struct Scope {
    std::string prefix;
    absl::flat_hash_map<std::string, std::string> names;
    absl::flat_hash_map<std::string, const AttributeProto*> attributes;
  };

  std::string Fresh(const std::string& stem) {
    std::string name = stem;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", stem, next_suffix_++);
    return name;
  }

  StatusOr<Nodes> BodyFor(const NodeProto& call, const FunctionProto& function) {
    constexpr size_t kLongestPrefix = 200;
    ++calls_;
    if (call.input_size() > function.input_size() || call.output_size() > function.output_size())
      return Invalid("a call has more inputs or outputs than it");
    Scope scope{(call.name().empty() ? function.name() : call.name()).substr(0, kLongestPrefix) + '/',
                {{"", ""}}};
    for (const auto* given : {&function.attribute_proto(), &call.attribute()}) {
      for (const AttributeProto& attribute : *given) scope.attributes[attribute.name()] = &attribute;
    }
    for (int i = 0; i < function.input_size(); ++i)
      scope.names[function.input(i)] = i < call.input_size() ? call.input(i) : "";
    Nodes copies;  // For an output that is an input, or another output.
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty() || scope.names.try_emplace(function.output(i), call.output(i)).second)
        continue;
      NodeProto copy;
      copy.set_op_type("Identity");
      copy.add_input(scope.names[function.output(i)]);
      copy.add_output(call.output(i));
      copies.Add(copy.SerializeAsString());
    }
    Nodes body;
    for (const NodeProto& node : function.node()) body.Add(node.SerializeAsString());
    GK_RETURN_IF_ERROR(Localise(body, scope));
    body.MergeFrom(copies);
    return body;
  }

  void Rename(Scope& scope, std::string& name) {
    const auto [entry, is_new] = scope.names.try_emplace(name);
    if (is_new) entry->second = Fresh(scope.prefix + name);
    name = entry->second;
  }

  // What a body defines may hide a name of the function's.
  Status Localise(GraphProto& body, Scope& scope) {
    std::vector<std::pair<std::string, std::string>> hidden;
    const auto hide = [&](const std::string& name) {
      if (!name.empty() && scope.names.contains(name))
        hidden.emplace_back(name, scope.names.extract(name).mapped());
    };
    for (const ValueInfoProto& input : body.input()) hide(input.name());
    for (const TensorProto& tensor : body.initializer()) hide(tensor.name());
    for (const SparseTensorProto& sparse : body.sparse_initializer()) hide(sparse.values().name());
    GK_RETURN_IF_ERROR(EditNodes(*body.mutable_node(), [&](const NodeProto& node) {
      std::ranges::for_each(node.output(), hide);
      return OkStatus();
    }));
    ForEachName(body, [&](std::string& name) { Rename(scope, name); });
    GK_RETURN_IF_ERROR(Localise(*body.mutable_node(), scope));
    for (const auto& [name, outer] : hidden) scope.names[name] = outer;
    return OkStatus();
  }

  Status Localise(Nodes& nodes, Scope& scope) {
    const auto rename = [&](std::string& name) { Rename(scope, name); };
    return EditNodes(nodes, [&](NodeProto& node) {
      if (!node.name().empty()) node.set_name(Fresh(scope.prefix + node.name()));
      std::ranges::for_each(*node.mutable_input(), rename);
      std::ranges::for_each(*node.mutable_output(), rename);
      GK_RETURN_IF_ERROR(ForEachBody(node, [&](GraphProto& body) { return Localise(body, scope); }));
      for (AttributeProto& attribute : std::exchange(*node.mutable_attribute(), {})) {
        if (attribute.ref_attr_name().empty()) {
          *node.add_attribute() = std::move(attribute);
        } else if (const auto given = scope.attributes.find(attribute.ref_attr_name());
                   given != scope.attributes.end()) {
          (*node.add_attribute() = *given->second).set_name(attribute.name());
        }
      }
      inlined_bytes_ += node.ByteSizeLong();
      if (++inlined_nodes_ <= kMostInlinedNodes && inlined_bytes_ <= kMostInlinedBytes) return OkStatus();
      return Invalid("inlining is over the limit of {} nodes or {} bytes; try --disable inline_functions",
                     kMostInlinedNodes, kMostInlinedBytes);
    });
  }

  std::map<std::tuple<std::string, std::string, std::string>, const FunctionProto*> functions_;
  absl::flat_hash_set<std::string> taken_;
  size_t next_suffix_ = 1;
  uint32_t calls_ = 0;
  size_t inlined_nodes_ = 0;
  size_t inlined_bytes_ = 0;
};

}  // namespace

StatusOr<uint32_t> InlineFunctions(ModelProto& model) {
  if (model.functions().empty() || !model.training_info().empty()) return 0;
  FunctionInliner inliner(model);
  GraphProto& graph = *model.mutable_graph();
  GK_RETURN_IF_ERROR(inliner.NoteNames(graph));
  GK_RETURN_IF_ERROR(inliner.Expand(std::exchange(*graph.mutable_node(), {}), 0, *graph.mutable_node()));

  // In a valid model, an op means the same in a function's opset and in the model's.
  absl::flat_hash_set<std::string> domains;
  for (const OperatorSetIdProto& opset : model.opset_import()) domains.insert(DomainFromOnnx(opset.domain()));
  for (FunctionProto& function : std::exchange(*model.mutable_functions(), {})) {
    for (const OperatorSetIdProto& opset : function.opset_import()) {
      if (domains.insert(DomainFromOnnx(opset.domain())).second) *model.add_opset_import() = opset;
    }
    if (DomainFromOnnx(function.domain()).empty()) *model.add_functions() = std::move(function);
  }
  return inliner.calls();
}

}  // namespace graphkiln::onnx
