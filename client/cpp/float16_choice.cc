#include "client/cpp/float16_choice.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "client/cpp/float16_ops.h"
#include "client/cpp/named_values.h"
#include "core/ir/load_stage.h"
#include "core/ir/search.h"
#include "core/ir/verifier.h"
#include "core/ops/analysis/sensitivity.h"

namespace graphkiln::client {
namespace {

constexpr float kLeastOverflow = 65520;  // What is below rounds to 65504.
constexpr float kLeastNormal = 0x1p-14F;

// Of a weight's finite elements, and 0.
struct Spread {
  float lowest = 0;
  float highest = 0;

  float farthest() const { return -lowest > highest ? lowest : highest; }
  bool overflows() const { return std::abs(farthest()) >= kLeastOverflow; }
  bool vanishes() const { return farthest() != 0 && std::abs(farthest()) < kLeastNormal; }
};

Spread SpreadOf(const Tensor& weight) {
  constexpr size_t kPieceBytes = size_t{1} << 20U;
  float lowest = 0;
  float highest = 0;
  for (size_t start = 0; start < weight.bytes.size(); start += kPieceBytes) {
    const Tensor piece{DType::kF32, {}, weight.bytes.Slice(weight.bytes.view().substr(start, kPieceBytes))};
    const std::vector<float> numbers = ReadElements<float>(piece);
#pragma omp simd reduction(min : lowest) reduction(max : highest)
    for (size_t i = 0; i < numbers.size(); ++i) {  // NOLINT(modernize-loop-convert): OpenMP needs an index.
      const float finite = std::abs(numbers[i]) <= std::numeric_limits<float>::max() ? numbers[i] : 0;
      lowest = finite < lowest ? finite : lowest;     // NOLINT(readability-use-std-min-max): not vectorised.
      highest = finite > highest ? finite : highest;  // NOLINT(readability-use-std-min-max)
    }
    piece.bytes.ReleasePages();
  }
  return {lowest, highest};
}

// The stored weights that a load-stage value is computed from, whose names the user knows.
ValueList StoredSourcesOf(const Graph& graph, ValueId value) {
  ValueList sources;
  absl::flat_hash_set<ValueId> seen;
  for (ValueList worklist = {value}; !worklist.empty();) {
    const ValueId next = worklist.back();
    worklist.pop_back();
    if (!next || !IsKnownAtLoad(graph, next) || !seen.insert(next).second) continue;
    if (const NodeId producer = graph.value(next).producer) {
      std::ranges::reverse_copy(graph.node(producer).inputs, std::back_inserter(worklist));
    } else if (next != value && IsFloat(graph.type(next).dtype)) {
      sources.push_back(next);
    }
  }
  return sources;
}

// A weight that float16 cannot hold, on its way through the graph.
struct Overflow {
  ValueId weight;
  bool holds_nodes_back = false;  // Some node on the way would have been converted without it.
};

class Float16Choice {
 public:
  explicit Float16Choice(const Graph& graph)
      : graph_(graph), stage_(graph), nodes_(AllNodes(graph, Nesting::kBodyFirst)) {
    std::erase_if(nodes_, [&](NodeId id) { return graph.node(id).stage == Stage::kLoad; });
  }

  Status KeepNamed(const std::string& name) {
    std::vector<std::string_view> names;
    bool is_found = false;
    const auto matches = [&](std::string_view candidate) {
      if (!candidate.empty()) names.push_back(candidate);
      is_found |= candidate == name && !name.empty();
      return candidate == name;
    };
    for (const NodeId id : nodes_) {
      const Node& node = graph_.node(id);
      if (matches(graph_.op(id).name) || matches(graph_.text(node.name))) is_named_[id] = true;
      for (const ValueList* values : {&node.inputs, &node.outputs}) {
        for (const ValueId value : *values) {
          is_named_[id] |= value && matches(graph_.name(value));
          for (const ValueId source : StoredSourcesOf(graph_, value))
            is_named_[id] |= matches(graph_.name(source));
        }
      }
    }
    // One list of ops may serve many models.
    if (is_found || graph_.registry().Find(kOnnxDomain, name, graph_.opset(kOnnxDomain)) != nullptr)
      return OkStatus();
    return NoSuch("op, node or value", name, names);
  }

  StatusOr<std::vector<NodeId>> Choose() {
    KeepWhereRoundingGrows();
    KeepAnglesAndCoordinates();
    std::vector<NodeId> chosen;
    for (const NodeId id : nodes_) {
      GK_RETURN_IF_ERROR(ReadWeights(id));
      const bool reads_wide = FollowWideValues(id);
      const bool converts = !reads_wide && !is_kept_[id] && !is_named_[id] && IsWorthConverting(id);
      GK_ASSIGN_OR_RETURN(const bool reads_overflow, FollowOverflows(id, converts));
      if (!converts || reads_overflow) continue;
      chosen.push_back(id);
      for (const ValueId output : graph_.node(id).outputs) {
        if (output) is_narrow_[output] = true;
      }
    }
    for (const ValueId result : graph_.region(kMainRegion).results) {
      if (overflows_[result].holds_nodes_back) return Refusal(overflows_[result]);
    }
    return chosen;
  }

 private:
  bool IsFloat32(ValueId value) const { return value && graph_.type(value).dtype == DType::kF32; }

  void KeepWhereRoundingGrows() {
    const ValueSet sensitive = FindWhereRoundingGrows(graph_);
    for (const NodeId id : nodes_) {
      const Node& node = graph_.node(id);
      const auto is_sensitive = [&](ValueId value) { return value && sensitive.contains(value); };
      is_kept_[id] = std::ranges::any_of(node.outputs, is_sensitive) &&
                     (!IsLayer(graph_, id) || is_sensitive(node.input(0)));
    }
  }

  // Three digits of an angle of 1000 say nothing of its sine. What a learnt layer gives is no more exact
  // anyway.
  void KeepAnglesAndCoordinates() {
    ValueList worklist;
    for (const NodeId id : nodes_) {
      if (const std::optional<size_t> input = ExactInputOf(graph_.op(id)))
        worklist.push_back(graph_.node(id).input(*input));
    }
    SideTable<NodeId, bool> seen;
    while (!worklist.empty()) {
      const NodeId id = IsFloat32(worklist.back()) ? graph_.value(worklist.back()).producer : NodeId();
      worklist.pop_back();
      if (!id || IsLayer(graph_, id) || std::exchange(seen[id], true)) continue;
      is_kept_[id] = true;
      std::ranges::copy(graph_.node(id).inputs, std::back_inserter(worklist));
    }
  }

  void NoteSpread(ValueId value, const Spread& spread) {
    spreads_[value] = spread;
    if (spread.overflows()) overflows_[value].weight = value;
  }

  Status ReadWeights(NodeId id) {
    const Node& node = graph_.node(id);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (!IsFloat32Operand(graph_, id, i) || !IsKnownAtLoad(graph_, input) || spreads_[input]) continue;
      GK_ASSIGN_OR_RETURN(const Tensor weight, stage_.Take(input));
      NoteSpread(input, SpreadOf(weight));
    }
    // The fill of a ConstantOfShape, or of an early Pad.
    if (node.outputs.size() != 1 || !IsFloat32(node.outputs[0]) || graph_.op(id).def == nullptr)
      return OkStatus();
    const auto* fill = FindAttribute<Tensor>(node.attributes, "value");
    const auto* padding = FindAttribute<double>(node.attributes, "value");
    if (fill != nullptr && fill->dtype == DType::kF32) NoteSpread(node.outputs[0], SpreadOf(*fill));
    if (padding != nullptr) {
      NoteSpread(node.outputs[0], SpreadOf(MakeTensor<double>(DType::kF32, {}, {*padding})));
      is_kept_[id] |= spreads_[node.outputs[0]]->overflows();
    }
    return OkStatus();
  }

  // A mask that the caller supplies is as likely to hold the lowest float as a stored one.
  bool MayBeGivenMask(NodeId id, size_t input) const {
    const Node& node = graph_.node(id);
    if (is_narrow_[node.inputs[input]] || IsKnownAtLoad(graph_, node.inputs[input])) return false;
    if (graph_.op(id).IsOnnx("Attention")) return input == 3;
    if (!graph_.op(id).IsOnnx("Add") || !node.outputs[0]) return false;
    bool makes_scores = false;
    graph_.ForEachUse(node.outputs[0],
                      [&](NodeId user, size_t) { makes_scores |= graph_.op(user).IsOnnx("Softmax"); });
    return makes_scores;
  }

  // A wide value may leave float16's range at either end, as a square, a count or an epsilon does. Its
  // readers stay in float32. Says whether this is one.
  bool FollowWideValues(NodeId id) {
    const Node& node = graph_.node(id);
    bool reads_wide = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!IsFloat32Operand(graph_, id, i)) continue;
      const ValueId input = node.inputs[i];
      // A bias that is next to nothing may as well be nothing.
      const bool counts = graph_.type(input).byte_size() == sizeof(float) || (IsLayer(graph_, id) && i < 2);
      reads_wide |= is_wide_[input] || MayBeGivenMask(id, i) ||
                    (counts && spreads_[input] && spreads_[input]->vanishes());
    }
    const bool starts = GivesWideValues(graph_, id);
    for (const ValueId output : node.outputs) {
      if (IsFloat32(output)) is_wide_[output] = starts || (reads_wide && KeepsValuesWide(graph_, id));
    }
    return starts || reads_wide;
  }

  bool IsWorthConverting(NodeId id) const {
    const Float16Role role = Float16RoleOf(graph_, id);
    const Node& node = graph_.node(id);
    ValueList operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (IsFloat32Operand(graph_, id, i)) operands.push_back(node.inputs[i]);
    }
    const bool gives_floats =
        std::ranges::any_of(node.outputs, [&](ValueId output) { return IsFloat32(output); });
    if (role != Float16Role::kFollows) return role == Float16Role::kComputes && gives_floats;
    return std::ranges::any_of(operands, [&](ValueId input) { return is_narrow_[input]; }) ||
           (gives_floats &&
            std::ranges::all_of(operands, [&](ValueId input) { return IsKnownAtLoad(graph_, input); }));
  }

  // Whether the node's result is of an ordinary size, however large that input is.
  bool Absorbs(NodeId id, size_t input) const {
    const Op& op = graph_.op(id);
    const Node& node = graph_.node(id);
    if (std::ranges::none_of(node.outputs, [&](ValueId output) { return IsFloat32(output); })) return true;
    if (op.IsOnnx("Softmax") || (op.IsOnnx("Attention") && input == 3) ||
        (op.IsOnnx("BatchNormalization") && input == 4))
      return true;
    const std::optional<Spread>& bound = spreads_[node.inputs[input]];
    if (op.IsOnnx("Max") || (op.IsOnnx("Clip") && input == 1))
      return bound && bound->highest < kLeastOverflow;
    if (op.IsOnnx("Min") || (op.IsOnnx("Clip") && input == 2))
      return bound && bound->lowest > -kLeastOverflow;
    return false;
  }

  // Rounding a mask such as the lowest float to -65504 would let a sum overflow, and a row that is masked
  // whole become NaN. So its whole way to the Softmax stays in float32. Says whether this node is on such a
  // way.
  StatusOr<bool> FollowOverflows(NodeId id, bool converts) {
    const Node& node = graph_.node(id);
    if (!RegionsOf(node).empty()) return FollowOverflowsOfBodies(id);
    bool reads_overflow = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!IsFloat32Operand(graph_, id, i) || !overflows_[node.inputs[i]].weight) continue;
      reads_overflow = true;
      Overflow overflow = overflows_[node.inputs[i]];
      if (Absorbs(id, i)) continue;
      const bool passes = PassesLargeValues(graph_, id, i);
      if (is_named_[id]) {  // The caller answers for it from here on.
        is_wide_[node.outputs[0]] |= IsFloat32(node.outputs[0]) && passes;
        continue;
      }
      overflow.holds_nodes_back |= converts;
      if (!passes && overflow.holds_nodes_back) return Refusal(overflow);
      if (passes) PassOn(overflow, node.outputs);
    }
    return reads_overflow;
  }

  StatusOr<bool> FollowOverflowsOfBodies(NodeId id) {
    const Node& node = graph_.node(id);
    ValueList carried = node.inputs;
    for (const RegionId body : RegionsOf(node)) {
      const std::vector<ValueId>& results = graph_.region(body).results;
      for (size_t i = 0; i < results.size(); ++i) {
        if (!graph_.op(id).IsOnnx("If")) {
          carried.push_back(results[i]);
        } else if (i < node.outputs.size() && overflows_[results[i]].weight) {
          PassOn(overflows_[results[i]], {node.outputs[i]});
        }
      }
    }
    for (const ValueId value : carried) {
      if (value && overflows_[value].weight && !is_named_[id]) return Refusal(overflows_[value]);
    }
    return false;
  }

  void PassOn(Overflow overflow, const ValueList& outputs) {
    for (const ValueId output : outputs) {
      if (IsFloat32(output) && !overflows_[output].holds_nodes_back) overflows_[output] = overflow;
    }
  }

  Status Refusal(const Overflow& overflow) const {
    std::string weight = Cite(graph_.name(overflow.weight));
    const ValueList sources = StoredSourcesOf(graph_, overflow.weight);
    constexpr size_t kMostNamed = 4;
    for (size_t i = 0; i < std::min(sources.size(), kMostNamed); ++i)
      weight += (i == 0 ? ", folded from " : ", ") + Cite(graph_.name(sources[i]));
    return Invalid(
        "the weight {}{} holds {:g}, and float16 ends at 65504; --keep-fp32 with its name leaves its readers "
        "in float32",
        weight, sources.empty() ? "" : ",", spreads_[overflow.weight]->farthest());
  }

  const Graph& graph_;
  LoadStage stage_;
  std::vector<NodeId> nodes_;
  SideTable<NodeId, bool> is_named_;
  SideTable<NodeId, bool> is_kept_;
  SideTable<ValueId, std::optional<Spread>> spreads_;
  SideTable<ValueId, Overflow> overflows_;
  SideTable<ValueId, bool> is_wide_;
  SideTable<ValueId, bool> is_narrow_;
};

}  // namespace

bool IsFloat32Operand(const Graph& graph, NodeId id, size_t input) {
  const ValueId value = graph.node(id).inputs[input];
  const Op& op = graph.op(id);
  const bool is_setting = input > 0 && (op.IsOnnx("Resize") || op.IsOnnx("Upsample") || op.IsOnnx("Dropout"));
  return value && graph.type(value).dtype == DType::kF32 && !is_setting;
}

StatusOr<std::vector<NodeId>> ChooseFloat16Nodes(const Graph& graph, const std::vector<std::string>& kept) {
  Float16Choice choice(graph);
  for (const std::string& name : kept) GK_RETURN_IF_ERROR(At("--keep-fp32", choice.KeepNamed(name)));
  return choice.Choose();
}

}  // namespace graphkiln::client
