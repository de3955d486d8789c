#include "core/ir/builder.h"

#include <utility>

#include "core/ir/op_call.h"
#include "core/ir/verifier.h"

namespace graphkiln {

ValueId Builder::Input(std::string_view name, const Type& type) {
  const ValueId value = graph_.AddValue(graph_.names().Intern(name));
  graph_.AddParam(region_, value);
  graph_.SetType(value, type);
  return value;
}

ValueId Builder::Constant(Tensor tensor, std::string_view name) {
  const ValueId value = graph_.AddValue(graph_.names().Fresh(name));
  graph_.AddConstant(region_, value, std::move(tensor));
  return value;
}

ValueId Builder::Emit(std::string_view op, ValueList inputs, Attributes attributes, std::string_view name) {
  const ValueId output = Op(op, std::move(inputs), {Type()}, std::move(attributes), name)[0];
  const NodeId node = graph_.value(output).producer;
  if (graph_.op(node).def == nullptr) {
    status_.Update(
        Invalid("{}: the registry lacks this op, so its type must be stated", Describe(graph_, node)));
  }
  if (status_.ok()) status_ = InferTypes(graph_, node).status();
  return output;
}

ValueList Builder::Op(std::string_view op, ValueList inputs, const std::vector<Type>& types,
                      Attributes attributes, std::string_view name) {
  constexpr std::string_view kSeparator = "::";
  const size_t split = op.find(kSeparator);
  const std::string_view domain = split == std::string_view::npos ? kOnnxDomain : op.substr(0, split);
  if (split != std::string_view::npos) op.remove_prefix(split + kSeparator.size());

  Node node{.op = graph_.InternOp(domain, op),
            .inputs = std::move(inputs),
            .attributes = std::move(attributes),
            .name = graph_.names().Fresh(name.empty() ? op : name),
            .scope = scope_,
            .stage = stage_};
  for (const Type& type : types) {
    node.outputs.push_back(
        graph_.AddValue(node.outputs.empty() ? node.name : graph_.names().Fresh(graph_.text(node.name))));
    graph_.SetType(node.outputs.back(), type);
  }
  const NodeId id = graph_.AddNode(region_, std::move(node));
  status_.Update(VerifyArity(graph_, id));
  return graph_.node(id).outputs;
}

}  // namespace graphkiln
