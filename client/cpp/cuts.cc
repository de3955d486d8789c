#include "client/cpp/cuts.h"

#include <algorithm>

#include "client/cpp/input_shapes.h"
#include "client/cpp/named_values.h"
#include "core/ir/namesakes.h"
#include "core/ir/order.h"
#include "core/ir/search.h"
#include "core/ops/analysis/shape_inference.h"

namespace graphkiln::client {
namespace {

StatusOr<std::vector<ValueId>> FindEach(const Graph& graph, const std::vector<std::string>& names) {
  const std::vector<ValueId> values = ValuesOf(graph, kMainRegion);
  std::vector<ValueId> found;
  for (const std::string& name : names) {
    GK_ASSIGN_OR_RETURN(const ValueId value, FindNamed(graph, values, "value", name));
    if (std::ranges::count(found, value) > 0) return Invalid("{} is named twice", Cite(name));
    found.push_back(value);
  }
  return found;
}

// Its readers keep it. Its node may still be needed for another output, and so gives a value of another name.
void Undefine(Graph& graph, ValueId value) {
  if (graph.constant(value) != nullptr) graph.EraseConstant(value);
  if (!graph.value(value).producer) return;
  const ValueId unused = graph.AddValue(graph.names().Fresh(std::string(graph.name(value)) + "_cut"));
  graph.MoveDefinition(value, unused);
  graph.RedirectUses(unused, value);
}

// A caller may now give any sizes, so what inference had proved equal no longer is.
void GiveSizesOfItsOwn(Graph& graph, ValueId input, const Type& inferred) {
  Type type{inferred.dtype};
  if (inferred.shape) type.shape.emplace(inferred.shape->size());
  for (size_t axis = 0; axis < inferred.rank().value_or(0); ++axis) {
    const Dim& size = (*inferred.shape)[axis];
    const std::optional<std::string> name = size.AsDeclared().symbol();
    if (size.constant()) (*type.shape)[axis] = size;
    if (name && name != kZeroOrOne) (*type.shape)[axis] = NewNamesake(graph, *name);
    graph.SetType(input, type);
  }
  graph.SetType(input, type);
}

}  // namespace

Status ChooseResults(Graph& graph, const std::vector<std::string>& names, size_t replaced) {
  GK_ASSIGN_OR_RETURN(std::vector<ValueId> results, FindEach(graph, names));
  std::ranges::copy(std::span(graph.region(kMainRegion).results).subspan(replaced),
                    std::back_inserter(results));
  graph.ClearResults(kMainRegion);
  for (const ValueId result : results) graph.AddResult(kMainRegion, result);
  return OkStatus();
}

Status ChooseInputs(Graph& graph, const std::vector<std::string>& names) {
  GK_ASSIGN_OR_RETURN(const std::vector<ValueId> chosen, FindEach(graph, names));
  GK_RETURN_IF_ERROR(InferAllTypes(graph).status());
  std::vector<std::pair<ValueId, Type>> new_inputs;
  for (const ValueId value : chosen) {
    if (graph.value(value).is_param) continue;
    if (graph.type(value).dtype == DType::kUnknown)
      return Invalid("{} is not a tensor, or its element type is unknown", Cite(graph.name(value)));
    new_inputs.emplace_back(value, WithoutLocals(graph.type(value)));
    Undefine(graph, value);
    graph.SetType(value, Type());
  }
  GK_RETURN_IF_ERROR(EraseWhatResultsDoNotNeed(graph));

  const std::vector<ValueId> earlier = graph.region(kMainRegion).params;
  graph.ClearParams(kMainRegion);
  for (const ValueId value : chosen) graph.AddParam(kMainRegion, value);
  for (const ValueId value : earlier) {
    if (!graph.value(value).is_param && graph.value(value).is_used()) graph.AddParam(kMainRegion, value);
  }
  for (const auto& [value, type] : new_inputs) {
    if (!graph.value(value).is_used()) return Invalid("no output needs {}", Cite(graph.name(value)));
    GiveSizesOfItsOwn(graph, value, type);
  }
  ForgetInferredShapes(graph);
  ForgetLocalSymbols(graph);
  return OkStatus();
}

Status EraseWhatResultsDoNotNeed(Graph& graph) {
  std::vector<NodeId> readers_first = graph.region(kMainRegion).nodes;
  std::ranges::reverse(readers_first);
  for (const NodeId id : readers_first) {
    const auto is_used = [&](ValueId value) { return value && graph.value(value).is_used(); };
    // A node without inputs may stand for an initializer, which stays in the file.
    const bool may_be_stored = graph.op(id).def == nullptr && graph.node(id).inputs.empty();
    if (!may_be_stored && std::ranges::none_of(graph.node(id).outputs, is_used)) graph.EraseNode(id);
  }
  for (const ValueId constant : graph.region(kMainRegion).constants) {
    if (graph.constant(constant) != nullptr && !graph.value(constant).is_used())
      graph.EraseConstant(constant);
  }
  return SortNodes(graph);
}

}  // namespace graphkiln::client
