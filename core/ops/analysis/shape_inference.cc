#include "core/ops/analysis/shape_inference.h"

#include <algorithm>
#include <deque>

#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"
#include "core/ops/control_flow.h"
#include "core/ops/inference.h"

namespace graphkiln {

std::optional<Tensor> KnownContent(const Graph& graph, ValueId value) {
  if (const Tensor* constant = graph.constant(value)) return *constant;
  const Type& type = graph.type(value);
  const auto numbers = type.elements ? AsConstants(*type.elements) : std::nullopt;
  return numbers ? std::optional(MakeTensor(type.dtype, *type.static_shape(), *numbers)) : std::nullopt;
}

namespace {

using KnownFloats = absl::flat_hash_map<ValueId, Tensor>;

// The node's only output, if its inputs are short and known.
std::optional<Tensor> EvaluateShort(const Graph& graph, NodeId id, const KnownFloats& floats) {
  std::deque<Tensor> contents;
  std::vector<const Tensor*> inputs;
  for (const ValueId input : graph.node(id).inputs) {
    std::optional<Tensor> content = input ? KnownContent(graph, input) : std::nullopt;
    if (const auto known = floats.find(input); known != floats.end()) content = known->second;
    if (content && content->count() > kMaxListLength) return std::nullopt;
    inputs.push_back(content ? &contents.emplace_back(*std::move(content)) : nullptr);
  }
  std::optional<Tensor> result = Evaluate(graph, id, inputs);
  return result && !result->weight && result->count() > 0 ? result : std::nullopt;
}

// Evaluates an op on shapes whose inference does not follow elements, so that what comes after it is known
// before anything is rewritten.
bool LearnElements(Graph& graph, NodeId id, const KnownFloats& floats = {}) {
  const Node& node = graph.node(id);
  if (node.outputs.size() != 1 || !node.outputs[0]) return false;
  const Type& type = graph.type(node.outputs[0]);
  if (!type.tracked_count() || (type.elements && AsConstants(*type.elements))) return false;
  const std::optional<Tensor> result = EvaluateShort(graph, id, floats);
  if (!result) return false;
  const std::vector<int64_t> numbers = ReadElements<int64_t>(*result);
  graph.SetType(node.outputs[0], Type{type.dtype, type.shape, Dims(numbers.begin(), numbers.end())});
  return true;
}

// A Reshape fails if the rest is asked for beside an empty axis. With `allowzero`, ONNX Runtime lets that
// pass.
void NotePositiveSizes(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!graph.op(id).IsOnnx("Reshape") || node.region != kMainRegion || !node.outputs[0]) return;
  const OpCall call(graph, id);
  const Dims target = call.Elements(1).value_or(Dims());
  if (std::ranges::count(target, Dim(-1)) != 1 || call.Int("allowzero", 0) != 0) return;
  for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
    if (!target[axis].Is(-1)) graph.NotePositive(graph.type(node.outputs[0]).dim(axis));
  }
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
      NotePositiveSizes(graph_, node);
      if (graph_.has_bodies()) changed |= FollowFloats(node);
    }
    return changed;
  }

 private:
  // Whether a body fits a size that is computed in floats must be known before folding shows that size.
  bool FollowFloats(NodeId id) {
    const ValueList& outputs = graph_.node(id).outputs;
    if (outputs.size() != 1 || !outputs[0]) return false;
    const Type& type = graph_.type(outputs[0]);
    if (type.dtype != DType::kF32 && type.dtype != DType::kF64) return LearnElements(graph_, id, floats_);
    floats_.erase(outputs[0]);  // It may be from a supposition about a loop.
    if (IsApproximate(graph_, id) || !type.shape ||
        Product(*type.shape).constant().value_or(INT64_MAX) > int64_t{kMaxRank})
      return false;
    if (std::optional<Tensor> result = EvaluateShort(graph_, id, floats_))
      floats_[outputs[0]] = *std::move(result);
    return false;
  }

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
  KnownFloats floats_;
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

StatusOr<bool> InferAllTypes(Graph& graph, const std::stop_token& stop) {
  return ShapeInference(graph, stop).InferRegion(kMainRegion);
}

void ForgetInferredShapes(Graph& graph) {
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId value : ValuesOf(graph, region)) {
      const bool is_input = region == kMainRegion && graph.value(value).is_param;
      if (!is_input && !IsKnownAtLoad(graph, value)) graph.SetType(value, Type{graph.type(value).dtype});
    }
  }
}

}  // namespace graphkiln
