#include "client/cpp/size_comparison.h"

#include <algorithm>
#include <cmath>

#include "client/cpp/reshaped_axes.h"
#include "core/ir/op_call.h"
#include "core/ir/search.h"
#include "core/ops/analysis/shape_inference.h"
#include "core/ops/slicing.h"

namespace graphkiln::client {
namespace {

SideTable<RegionId, bool> FindBranchesNotTaken(const Graph& graph) {
  SideTable<RegionId, bool> not_taken;
  for (const NodeId id : AllNodes(graph)) {
    const Node& node = graph.node(id);
    const std::optional<bool> condition =
        graph.op(id).IsOnnx("If") ? OpCall(graph, id).Flag(0) : std::nullopt;
    for (const Attribute& attribute : node.attributes) {
      const auto* bodies = std::get_if<std::vector<RegionId>>(&attribute.value);
      if (bodies == nullptr) continue;
      const bool is_skipped = not_taken[node.region] || condition == (attribute.name == "else_branch");
      for (const RegionId body : *bodies) not_taken[body] = is_skipped;
    }
  }
  return not_taken;
}

// A place near either end, such as a class token's or the last, is the same at any length. One that is
// counted from the far end, or the middle, was computed from the length.
bool DependsOnLength(int64_t place, int64_t length) {
  if (place == 0 || place == -1 || place > length || place < -length) return false;
  return std::abs(place) >= length - length / 2;
}

bool HasUnknownShape(const Type& type) {
  return !type.shape ||
         std::ranges::any_of(*type.shape, [](const Dim& dim) { return !dim.known() || dim.has_local(); });
}

class SizeComparison {
 public:
  SizeComparison(const Graph& graph, const SideTable<ValueId, Type>& old_types)
      : graph_(graph), old_(old_types), reshapes_(graph) {}

  SizeFindings Run(const SideTable<NodeId, bool>& ran) {
    for (const RegionId region : AllRegions(graph_)) {
      for (const ValueId param : graph_.region(region).params) reads_inputs_[param] = true;
    }
    for (const ValueId input : graph_.region(kMainRegion).params) NoteAxes(input);
    const SideTable<RegionId, bool> not_taken = FindBranchesNotTaken(graph_);
    SizeFindings findings;
    for (const NodeId id : AllNodes(graph_)) {
      NoteSources(id);
      if (!ran[id] || not_taken[graph_.node(id).region]) continue;
      OpCall call(graph_, id);
      findings.misfit = At(Describe(graph_, id), call.Infer());
      if (findings.misfit.ok()) findings.baked = At(Describe(graph_, id), Judge(id, call));
      if (!findings.misfit.ok() || !findings.baked.ok()) break;
      for (const ValueId output : graph_.node(id).outputs) NoteAxes(output);
      if (!findings.last_followed && LosesTrack(id)) findings.last_followed = id;
    }
    return findings;
  }

 private:
  bool AreComparable(ValueId value) const {
    return value && old_[value].shape && old_[value].rank() == graph_.type(value).rank();
  }
  bool Varies(ValueId value, int64_t axis) const {
    return AreComparable(value) && old_[value].dim(axis) != graph_.type(value).dim(axis);
  }
  bool Varies(ValueId value) const {
    return AreComparable(value) && old_[value].shape != graph_.type(value).shape;
  }
  int64_t OldLength(ValueId value, int64_t axis) const {
    return old_[value].dim(axis).constant().value_or(0);
  }

  // Whether that element of a setting is the same number at both sizes.
  bool Stays(ValueId setting, size_t element) const {
    if (!setting || !reads_inputs_[setting]) return true;
    const std::optional<Dims>& before = old_[setting].elements;
    const std::optional<Dims>& now = graph_.type(setting).elements;
    return before && now && before->size() == now->size() && element < now->size() &&
           (*now)[element].constant() && (*before)[element] == (*now)[element];
  }
  bool Stays(ValueId setting) const {
    const size_t count = setting ? graph_.type(setting).tracked_count().value_or(1) : 0;
    for (size_t element = 0; element < count; ++element) {
      if (!Stays(setting, element)) return false;
    }
    return true;
  }

  std::optional<Tensor> Content(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    const std::optional<Tensor> content = producer && graph_.op(producer).IsOnnx("Constant")
                                              ? graph_.op(producer).def->evaluate(OpCall(graph_, producer))
                                              : KnownContent(graph_, value);
    return content && !content->weight && IsComputable(content->dtype) ? content : std::nullopt;
  }

  void NoteSources(NodeId id) {
    const Node& node = graph_.node(id);
    const bool reads =
        !RegionsOf(node).empty() || HasEffects(graph_.traits(id)) ||
        std::ranges::any_of(node.inputs, [&](ValueId input) { return input && reads_inputs_[input]; });
    for (const ValueId output : node.outputs) {
      if (output) reads_inputs_[output] = reads;
    }
  }

  void NoteAxes(ValueId value) {
    if (Varies(value)) reshapes_.Note(*old_[value].shape, *graph_.type(value).shape);
  }

  bool LosesTrack(NodeId id) const {
    const Node& node = graph_.node(id);
    const auto is_lost = [&](ValueId value) {
      return value && graph_.value(value).use_count > 0 && HasUnknownShape(graph_.type(value));
    };
    const auto is_followed = [&](ValueId value) {
      return Varies(value) && !HasUnknownShape(graph_.type(value));
    };
    return (std::ranges::any_of(node.inputs, is_followed) || !RegionsOf(node).empty()) &&
           std::ranges::any_of(node.outputs, is_lost);
  }

  Status Judge(NodeId id, const OpCall& call) {
    const Node& node = graph_.node(id);
    if (call.Is("Loop")) return JudgeLoop(node, call);
    if (node.inputs.empty() || node.outputs.empty() || graph_.op(id).def == nullptr) return OkStatus();
    if (Has(graph_.traits(id), kElementwise)) return JudgeElementwise(node, call);
    if (!Varies(node.inputs[0])) return OkStatus();
    const auto is_any = [&](std::initializer_list<std::string_view> ops) {
      return std::ranges::any_of(ops, [&](std::string_view op) { return call.Is(op); });
    };
    if (is_any({"Reshape", "Flatten"})) return JudgeReshape(node, call);
    if (call.Is("Squeeze") && old_[node.outputs[0]].rank() != call.result().rank())
      return Invalid("it drops every axis of length 1, and those are now others");
    if (call.Is("Slice")) return JudgeSlice(node, call);
    if (is_any({"Gather", "GatherElements", "Scatter", "ScatterElements"})) return JudgeIndices(node, call);
    if (is_any({"GatherND", "ScatterND"})) return JudgeIndexTuples(node, call);
    if (is_any({"AveragePool", "MaxPool", "LpPool"})) return JudgePool(node, call);
    if (call.Is("Expand") || (call.Is("Resize") && call.has(3)) || (call.Is("MaxUnpool") && call.has(2)) ||
        (call.Is("ConvTranspose") && call.HasAttribute("output_shape")))
      GK_RETURN_IF_ERROR(RequireResultToFollow(node.inputs[0], node.outputs[0]));
    if (is_any(
            {"Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization", "GroupNormalization"}))
      return RequireOperandsToFollow(node, 1, {1});
    if (call.Is("Attention") && call.type(0).rank() == 4) return RequireOperandsToFollow(node, -1, {1});
    if (is_any({"LayerNormalization", "RMSNormalization"})) return RequireOperandsToFollow(node, -1, {1});
    if (!is_any({"LSTM", "GRU", "RNN"})) return OkStatus();
    GK_RETURN_IF_ERROR(RequireOperandsToFollow(node, 2, {1}));
    const int64_t batch_axis = call.Int("layout", 0) != 0 ? 0 : 1;
    if (Varies(node.inputs[0], 1 - batch_axis) && node.input(4) && !reads_inputs_[node.inputs[4]])
      return Invalid("its sequence lengths are constants");
    return RequireOperandsToFollow(node, batch_axis, {4, 5, 6});
  }

  std::string Change(ValueId value) const {
    return fmt::format("goes from {} to {}", ToString(*old_[value].shape),
                       ToString(*graph_.type(value).shape));
  }

  Status RequireResultToFollow(ValueId input, ValueId output) const {
    if (!Varies(input) || !AreComparable(output)) return OkStatus();
    for (int64_t axis = -std::ssize(*old_[input].shape); axis < 0; ++axis) {
      if (Varies(input, axis) && !Varies(output, axis) && graph_.type(output).dim(axis).constant()) {
        return Invalid("its input {}, but its result keeps an axis of {}", Change(input),
                       OldLength(output, axis));
      }
    }
    return OkStatus();
  }

  // Inference does not compare these, and a runtime only does when it runs.
  Status RequireOperandsToFollow(const Node& node, int64_t axis,
                                 std::initializer_list<size_t> operands) const {
    if (!Varies(node.inputs[0], axis)) return OkStatus();
    for (const size_t position : operands) {
      const ValueId operand = node.input(position);
      if (AreComparable(operand) && !Varies(operand) && old_[operand].static_shape()) {
        return Invalid("its input {}, but input {} keeps the shape {}", Change(node.inputs[0]), position,
                       ToString(*old_[operand].shape));
      }
    }
    return OkStatus();
  }

  Status JudgeElementwise(const Node& node, const OpCall& call) const {
    for (const ValueId input : node.inputs) GK_RETURN_IF_ERROR(RequireResultToFollow(input, node.outputs[0]));
    if (!call.Is("Div") && !call.Is("Mul")) return OkStatus();
    for (const size_t position : {0, 1}) {
      const NodeId sum = graph_.value(node.inputs[position]).producer;
      if (!sum || !graph_.op(sum).IsOnnx("ReduceSum") || !Stays(node.inputs[1 - position])) continue;
      const std::optional<Tensor> other = Content(node.inputs[1 - position]);
      const double factor = other ? OnlyElementOf(*other).value_or(0) : 0;
      const ValueId terms = graph_.node(sum).inputs[0];
      if (!Varies(terms) || !AreComparable(node.inputs[position])) continue;
      const Dim before = Product(*old_[terms].shape).ExactDiv(Product(*old_[node.inputs[position]].shape));
      const Dim now = Product(*graph_.type(terms).shape).ExactDiv(Product(*call.shape(position)));
      const double divisor = call.Is("Div") ? factor : 1 / factor;
      if (before != now && before.constant() && std::abs(divisor / graph_.Estimate(before) - 1) < 1e-3)
        return Invalid("it divides a sum by {}, which now has {} terms", before.ToString(), now.ToString());
    }
    return OkStatus();
  }

  Status JudgeReshape(const Node& node, const OpCall& call) {
    const ValueId input = node.inputs[0];
    const ValueId output = node.outputs[0];
    if (!AreComparable(output)) return OkStatus();
    const ShapePair from{*old_[input].shape, *graph_.type(input).shape};
    const ShapePair to{*old_[output].shape, *graph_.type(output).shape};
    if (!reshapes_.Follow(from, to, Stays(node.input(1))) && call.Is("Reshape")) {
      return Invalid("its input {}, so its target {} may put elements on another axis", Change(input),
                     ToString(call.Elements(1).value_or(to.now)));
    }
    return OkStatus();
  }

  Status JudgeSlice(const Node& node, const OpCall& call) const {
    const std::vector<ops::Cut> cuts = ops::CutsOf(call)->value_or(std::vector<ops::Cut>());
    for (size_t i = 0; i < cuts.size(); ++i) {
      const auto axis = static_cast<int64_t>(cuts[i].axis);
      if (!Varies(node.inputs[0], axis)) continue;
      for (const auto& [position, bound] : {std::pair(1, cuts[i].start), std::pair(2, cuts[i].end)}) {
        if (Stays(node.input(position), i) &&
            DependsOnLength(bound.constant().value_or(0), OldLength(node.inputs[0], axis)))
          return Invalid("its input {}, but it still cuts axis {} at {}", Change(node.inputs[0]), axis,
                         bound.ToString());
      }
    }
    return OkStatus();
  }

  Status JudgeIndices(const Node& node, const OpCall& call) const {
    const int64_t axis = call.Int("axis", 0);
    if (!Stays(node.inputs[1])) return OkStatus();
    Status constant = Invalid("its input {}, but its indices are constants", Change(node.inputs[0]));
    // The others take as much of each further axis as the indices have.
    for (int64_t other = 0; !call.Is("Gather") && other < std::ssize(*call.shape(0)); ++other) {
      if (other != axis && other != axis + std::ssize(*call.shape(0)) && Varies(node.inputs[0], other))
        return constant;
    }
    if (!Varies(node.inputs[0], axis)) return OkStatus();
    const std::optional<Tensor> indices = Content(node.inputs[1]);
    const auto depends = [&](int64_t index) {
      return DependsOnLength(index, OldLength(node.inputs[0], axis));
    };
    return indices && std::ranges::none_of(ReadElements<int64_t>(*indices), depends) ? OkStatus() : constant;
  }

  Status JudgeIndexTuples(const Node& node, const OpCall& call) const {
    const int64_t depth = call.Int("batch_dims", 0) + call.dim(1, -1).constant().value_or(0);
    for (int64_t axis = 0; axis < std::min(depth, std::ssize(*call.shape(0))); ++axis) {
      if (Varies(node.inputs[0], axis) && Stays(node.inputs[1]))
        return Invalid("its input {}, but its indices are constants", Change(node.inputs[0]));
    }
    return OkStatus();
  }

  // An adaptive pool is exported with the window that it had at one size.
  Status JudgePool(const Node& node, const OpCall& call) const {
    const auto window = AttributeOr(call.attributes(), "kernel_shape", std::vector<int64_t>());
    for (int64_t i = 0; i < std::ssize(window); ++i) {
      if (Varies(node.inputs[0], i + 2) && window[i] == OldLength(node.inputs[0], i + 2) &&
          OldLength(node.outputs[0], i + 2) == 1)
        return Invalid("its input {}, but its window of {} took a whole axis", Change(node.inputs[0]),
                       window[i]);
    }
    return OkStatus();
  }

  Status JudgeLoop(const Node& node, const OpCall& call) const {
    const std::optional<int64_t> turns = call.Element(0).constant();
    if (turns && Stays(node.inputs[0]) && reshapes_.WasVaryingSize(*turns))
      return Invalid("it still runs {} turns", *turns);
    return OkStatus();
  }

  const Graph& graph_;
  const SideTable<ValueId, Type>& old_;
  ReshapedAxes reshapes_;
  SideTable<ValueId, bool> reads_inputs_;  // Or their shapes.
};

}  // namespace

SideTable<NodeId, bool> FindNodesThatRun(const Graph& graph) {
  const SideTable<RegionId, bool> not_taken = FindBranchesNotTaken(graph);
  SideTable<NodeId, bool> runs(graph.node_capacity());
  for (const NodeId id : AllNodes(graph))
    runs[id] = !not_taken[graph.node(id).region] && OpCall(graph, id).Infer().ok();
  return runs;
}

SizeFindings CompareSizes(const Graph& graph, const SideTable<ValueId, Type>& old_types,
                          const SideTable<NodeId, bool>& ran) {
  return SizeComparison(graph, old_types).Run(ran);
}

}  // namespace graphkiln::client
