#include "core/passes/shape_inference.h"

#include <algorithm>
#include <deque>

#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/ops/control_flow.h"
#include "core/ops/inference.h"
#include "core/passes/pass.h"

namespace graphkiln {

std::optional<Tensor> KnownContent(const Graph& graph, ValueId value) {
  if (const Tensor* constant = graph.constant(value)) return *constant;
  const Type& type = graph.type(value);
  const auto numbers = type.elements ? AsConstants(*type.elements) : std::nullopt;
  return numbers ? std::optional(MakeTensor(type.dtype, *type.static_shape(), *numbers)) : std::nullopt;
}

namespace {

// Evaluates an op on shapes whose inference does not follow elements, so that what comes after it is known
// before anything is rewritten.
bool LearnElements(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (node.outputs.size() != 1 || !node.outputs[0]) return false;
  const Type& type = graph.type(node.outputs[0]);
  if (!type.tracked_count() || (type.elements && AsConstants(*type.elements))) return false;
  std::deque<Tensor> contents;
  std::vector<const Tensor*> inputs;
  for (const ValueId input : node.inputs) {
    std::optional<Tensor> content = input ? KnownContent(graph, input) : std::nullopt;
    if (content && content->count() > kMaxListLength) return false;
    inputs.push_back(content ? &contents.emplace_back(*std::move(content)) : nullptr);
  }
  const std::optional<Tensor> result = Evaluate(graph, id, inputs);
  if (!result || result->weight || result->count() == 0) return false;
  const std::vector<int64_t> numbers = ReadElements<int64_t>(*result);
  graph.SetType(node.outputs[0], Type{type.dtype, type.shape, Dims(numbers.begin(), numbers.end())});
  return true;
}

// A caller's own op may resize a value in place, so there a size is not one for good.
void NameUnknownSizesOf(Graph& graph, ValueId value) {
  const std::optional<Dims>& shape = graph.type(value).shape;
  if (!shape || graph.has_stated_traits() || std::ranges::all_of(*shape, &Dim::known)) return;
  Type type = graph.type(value);
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    if (!(*shape)[axis].known()) (*type.shape)[axis] = Dim::Local(fmt::format("{}.{}", value.index(), axis));
  }
  graph.SetType(value, type);
}

// What a Loop's or a Scan's body takes on its first turn. Empty for any other node.
struct FirstTurn {
  std::vector<Type> params;
  // Parameter first_carried + i takes result first_result + i of the turn before.
  size_t first_carried = 0;
  size_t first_result = 0;
  size_t carried = 0;
};

FirstTurn FirstTurnOf(const OpCall& call) {
  FirstTurn turn;
  for (size_t i = 0; i < call.input_count(); ++i) turn.params.push_back({call.type(i).dtype, call.shape(i)});
  if (call.Is("Loop")) {
    turn.params[0] = turn.params[1] = {};  // Runtimes give these two the rank that the body declares.
    return {std::move(turn.params), 2, 1, call.input_count() - 2};
  }
  const int64_t scanned = call.Int("num_scan_inputs", 0);
  if (!call.Is("Scan") || call.opset() < 9 || scanned < 1 || std::cmp_greater(scanned, call.input_count()))
    return {};
  turn.carried = call.input_count() - scanned;
  for (size_t i = turn.carried; i < turn.params.size(); ++i) {
    std::optional<Dims>& shape = turn.params[i].shape;
    const StatusOr<size_t> axis =
        ops::Axis(ops::ScanAxis(call, "scan_input_axes", i - turn.carried), shape ? shape->size() : 0);
    if (axis.ok()) {
      shape->erase(shape->begin() + static_cast<int64_t>(*axis));
    } else {
      shape.reset();
    }
  }
  return turn;
}

class ShapeInference {
 public:
  ShapeInference(Graph& graph, const std::stop_token& stop) : graph_(graph), stop_(stop) {}

  StatusOr<bool> InferRegion(RegionId region) {
    bool changed = false;
    for (const ValueId param : graph_.region(region).params) NameUnknownSizesOf(graph_, param);
    for (const NodeId node : graph_.region(region).nodes) {
      GK_RETURN_IF_ERROR(CheckStop(stop_));
      for (const RegionId body :
           graph_.has_bodies() ? RegionsOf(graph_.node(node)) : std::vector<RegionId>()) {
        changed |= FindLoopInvariants(node, body);
        GK_ASSIGN_OR_RETURN(const bool inner, InferRegion(body));
        changed |= inner;
      }
      GK_ASSIGN_OR_RETURN(const bool refined, RefineTypes(graph_, node));
      changed |= refined;
    }
    return changed;
  }

 private:
  void NoteTypes(RegionId region, std::vector<std::pair<ValueId, TypeId>>& types) const {
    for (const ValueId value : ValuesOf(graph_, region)) types.emplace_back(value, graph_.value(value).type);
    for (const NodeId node : graph_.region(region).nodes) {
      for (const RegionId body : RegionsOf(graph_.node(node))) NoteTypes(body, types);
    }
  }

  // Supposes that carried values keep their first shapes, and gives up each part that a turn does not bear
  // out.
  bool FindLoopInvariants(NodeId owner, RegionId id) {
    constexpr int kMostAttempts = 3;
    constexpr int kDeepestSupposition = 2;  // Each level multiplies the work.
    const Region& body = graph_.region(id);
    FirstTurn turn = FirstTurnOf(OpCall(graph_, owner));
    const auto would_tell = [&](size_t i) {
      return turn.params[i].shape && !graph_.type(body.params[i]).shape;
    };
    if (turn.params.size() != body.params.size() || turn.first_result + turn.carried > body.results.size() ||
        depth_ == kDeepestSupposition)
      return false;
    std::vector<std::pair<ValueId, TypeId>> before;
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      std::vector<size_t> supposed;
      for (size_t i = 0; i < body.params.size(); ++i) {
        if (would_tell(i)) supposed.push_back(i);
      }
      if (supposed.empty()) break;
      if (before.empty()) NoteTypes(id, before);
      for (const size_t i : supposed)
        graph_.SetType(body.params[i], Type{graph_.type(body.params[i]).dtype, turn.params[i].shape});
      ++depth_;
      bool holds = InferRegion(id).ok();
      --depth_;
      for (size_t i = 0; i < turn.carried; ++i) {
        Type& first = turn.params[turn.first_carried + i];
        const std::optional<Dims> shape =
            EitherOf(first, graph_.type(body.results[turn.first_result + i])).shape;
        holds &= std::exchange(first.shape, shape) == shape;
      }
      if (holds) return true;
      for (const auto& [value, type] : before) graph_.SetType(value, type);
    }
    return false;
  }

  Graph& graph_;
  const std::stop_token& stop_;
  int depth_ = 0;
};

}  // namespace

void NameUnknownSizes(Graph& graph, NodeId node) {
  for (const ValueId output : graph.node(node).outputs) {
    if (output) NameUnknownSizesOf(graph, output);
  }
}

void ForgetLocalSymbols(Graph& graph) {
  SideTable<TypeId, TypeId> plain;
  for (size_t index = 0; index < graph.value_capacity(); ++index) {
    const ValueId value(index);
    TypeId& type = plain[graph.value(value).type];
    if (!type) type = graph.InternType(WithoutLocals(graph.type(value)));
    graph.SetType(value, type);
  }
}

StatusOr<bool> RefineTypes(Graph& graph, NodeId node) {
  const StatusOr<bool> changed = InferTypes(graph, node);
  if (!changed.ok()) return graph.node(node).region == kMainRegion ? changed : false;
  NameUnknownSizes(graph, node);
  return LearnElements(graph, node) || *changed;
}

StatusOr<bool> InferShapes(Graph& graph, PassContext& context) {
  return ShapeInference(graph, context.stop).InferRegion(kMainRegion);
}

}  // namespace graphkiln
