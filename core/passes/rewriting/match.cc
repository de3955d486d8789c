#include "core/passes/rewriting/match.h"

#include <algorithm>
#include <ranges>

#include "core/ops/analysis/shape_inference.h"
#include "core/ops/permutation.h"
#include "core/passes/load_stage_rules.h"

namespace graphkiln {
namespace {

using Numbers = Match::Numbers;

// Keeps a look at a value's readers, or a node's inputs, from making a pass quadratic.
constexpr size_t kMostReaders = 256;

// A constant Reshape target that takes `from` to `to` for every value of the symbols.
std::optional<Numbers> LiteralTarget(const Type& from, const Dims& to) {
  constexpr int64_t kCopied = 0;
  constexpr int64_t kTheRest = -1;
  Numbers target;
  for (const Dim& dim : to) {
    const int64_t fallback = ProvablyEqual(from.dim(std::ssize(target)), dim) ? kCopied : kTheRest;
    target.push_back(dim.constant() > 0 ? *dim.constant() : fallback);
  }
  // Beside a copied dimension, which may be 0, "the rest" would mean nothing.
  const auto rests = std::ranges::count(target, kTheRest);
  if (rests > 1 || (rests == 1 && std::ranges::count(target, kCopied) > 0)) return std::nullopt;
  return target;
}

// The axes of length 1 that `longer` has beyond `shorter`. Empty if they differ in any other way.
Numbers ExtraAxes(const Dims& longer, const Dims& shorter) {
  Numbers extra;
  auto next = shorter.begin();
  for (int64_t axis = 0; axis < std::ssize(longer); ++axis) {
    if (next != shorter.end() && ProvablyEqual(*next, longer[axis])) {
      ++next;
    } else if (longer[axis].Is(1)) {
      extra.push_back(axis);
    } else {
      return {};
    }
  }
  return next == shorter.end() ? extra : Numbers();
}

}  // namespace

ValueId Match::operator[](std::string_view name) const {
  const auto found = std::ranges::find(named_, name, [](const auto& entry) { return entry.first; });
  return found == named_.end() ? ValueId() : found->second;
}

std::optional<double> Match::Real(ValueId value) const {
  const Tensor* tensor = graph_.constant(value);
  return tensor != nullptr ? OnlyElementOf(*tensor) : std::nullopt;
}

bool Match::HaveSameShape(ValueId a, ValueId b) const {
  return type(a).shape && type(b).shape && ProvablyEqual(*type(a).shape, *type(b).shape);
}

// Runtimes run an op in integers only if they find it right behind its DequantizeLinear nodes.
bool Match::MayTouch(NodeId id) const {
  const Node& node = graph_.node(id);
  const auto is_dequantised = [&](ValueId input) {
    return input && graph_.value(input).producer &&
           graph_.op(graph_.value(input).producer).IsOnnx("DequantizeLinear");
  };
  return !rewriter_.IsFrozen(id) && node.stage == Stage::kRun && node.region == graph_.node(root_).region &&
         !node.outputs.empty() && node.outputs[0] && (id == root_ || !HasEffects(graph_.traits(id))) &&
         (may_touch_quantised_ ||
          std::ranges::none_of(node.inputs | std::views::take(kMostReaders), is_dequantised));
}

bool Match::IsComputed(ValueId value) const {
  return value && graph_.value(value).producer && MayTouch(graph_.value(value).producer);
}

bool Match::IsFrom(ValueId value, std::string_view op) const {
  return value && graph_.value(value).producer && graph_.op(graph_.value(value).producer).IsOnnx(op) &&
         IsComputed(value);
}

ValueList Match::Readers(ValueId value, std::string_view op) const {
  ValueList readers;
  if (graph_.value(value).use_count > kMostReaders) return readers;
  graph_.ForEachUse(value, [&](NodeId user, size_t position) {
    if (position == 0 && graph_.op(user).IsOnnx(op) && MayTouch(user))
      readers.push_back(graph_.node(user).outputs[0]);
  });
  std::ranges::sort(readers, {}, [](ValueId reader) { return reader.index(); });
  return readers;
}

bool Match::HasOneReader(ValueId value) const {
  return graph_.value(value).use_count == 1 && !graph_.value(value).is_result();
}

ValueId Match::SoleReader(ValueId value, std::string_view op) const {
  ValueId reader;
  if (!value || !HasOneReader(value)) return reader;
  graph_.ForEachUse(value, [&](NodeId user, size_t) {
    if (graph_.op(user).IsOnnx(op) && MayTouch(user)) reader = graph_.node(user).outputs[0];
  });
  return reader;
}

// Layers that share a weight then share what is made of it, and the budget is charged once.
ValueId Match::FindLoadStageTwin(const Node& wanted) const {
  const auto are_equal = [&](ValueId a, ValueId b) {
    return a == b || (graph_.constant(a) != nullptr && graph_.constant(b) != nullptr &&
                      *graph_.constant(a) == *graph_.constant(b));
  };
  ValueId twin;
  if (!wanted.input(0) || graph_.value(wanted.inputs[0]).use_count > kMostReaders) return twin;
  graph_.ForEachUse(wanted.inputs[0], [&](NodeId user, size_t) {
    const Node& other = graph_.node(user);
    if (other.stage == Stage::kLoad && other.op == wanted.op && other.region == graph_.node(root_).region &&
        other.attributes == wanted.attributes && std::ranges::equal(other.inputs, wanted.inputs, are_equal))
      twin = other.outputs[0];
  });
  return twin;
}

ValueList Match::EmitNode(Node made, size_t outputs) {
  if (const ValueId twin = FindLoadStageTwin(made)) return {twin};
  const Node& root = graph_.node(root_);
  made.scope = root.scope;
  made.source = root.source;
  made.name = graph_.names().Fresh(graph_.op(made.op).name);
  while (made.outputs.size() < outputs) {
    made.outputs.push_back(
        graph_.AddValue(made.outputs.empty() ? made.name : graph_.names().Fresh(graph_.text(made.name))));
  }
  const NodeId id = new_nodes_.emplace_back(graph_.AddNode(root.region, std::move(made)));
  if (!VerifyArity(graph_, id).ok() || !InferTypes(graph_, id).ok()) return ValueList(outputs);
  NameUnknownSizes(graph_, id);
  if (CanLeaveToClient(graph_, id)) graph_.SetStage(id, Stage::kLoad);
  return graph_.node(id).outputs;
}

ValueId Match::Emit(std::string_view op, ValueList inputs, Attributes attributes) {
  const OpId id = graph_.InternOp(kOnnxDomain, op);
  if (std::ranges::count(inputs, ValueId()) > 0 || graph_.op(id).def == nullptr) return {};
  return EmitNode({.op = id, .inputs = std::move(inputs), .attributes = std::move(attributes)}, 1)[0];
}

ValueId Match::EmitLike(ValueId like, ValueList inputs, const Attributes& changes) {
  const Node& model = node(like);
  if (!inputs[0] || model.outputs.size() != 1 || !RegionsOf(model).empty()) return {};
  Node copy{.op = model.op,
            .inputs = std::move(inputs),
            .attributes = model.attributes,
            .stated_traits = model.stated_traits};
  while (!copy.inputs.back()) copy.inputs.pop_back();
  for (const Attribute& change : changes) {
    std::erase_if(copy.attributes, [&](const Attribute& attribute) { return attribute.name == change.name; });
    copy.attributes.push_back(change);
  }
  const ValueId made = EmitNode(std::move(copy), 1)[0];
  if (made) likenesses_.emplace_back(graph_.value(like).producer, graph_.value(made).producer);
  return made;
}

ValueId Match::EmitLike(ValueId like, ValueId input) {
  ValueList inputs = node(like).inputs;
  inputs[0] = input;
  return EmitLike(like, std::move(inputs));
}

ValueId Match::Constant(Tensor tensor) {
  const ValueId value = new_constants_.emplace_back(graph_.AddValue(graph_.names().Fresh("constant")));
  graph_.AddConstant(graph_.node(root_).region, value, std::move(tensor));
  return value;
}

ValueId Match::EmitWithList(std::string_view op, ValueId value, const Numbers& axes) {
  return opset() < 13 ? Emit(op, {value}, {{"axes", axes}}) : Emit(op, {value, Ints(axes)});
}

ValueId Match::Unsqueeze(ValueId value, const Numbers& axes) {
  return EmitWithList("Unsqueeze", value, axes);
}
ValueId Match::Squeeze(ValueId value, const Numbers& axes) { return EmitWithList("Squeeze", value, axes); }

ValueId Match::Slice(ValueId value, const Numbers& starts, const Numbers& ends, const Numbers& axes) {
  return opset() < 10 ? Emit("Slice", {value}, {{"starts", starts}, {"ends", ends}, {"axes", axes}})
                      : Emit("Slice", {value, Ints(starts), Ints(ends), Ints(axes)});
}

ValueList Match::Split(ValueId value, int64_t axis, const Numbers& lengths) {
  if (!value) return ValueList(lengths.size());
  Node split{.op = graph_.InternOp(kOnnxDomain, "Split"), .inputs = {value}, .attributes = {{"axis", axis}}};
  if (opset() < 13) {
    split.attributes.push_back({"split", lengths});
  } else {
    split.inputs.push_back(Ints(lengths));
  }
  return EmitNode(std::move(split), lengths.size());
}

ValueId Match::Reshape(ValueId value, const Dims& shape) {
  if (!value) return {};
  const Type& from = type(value);
  if (from.shape && ProvablyEqual(*from.shape, shape)) return value;
  if (const std::optional<Numbers> target = LiteralTarget(from, shape))
    return Emit("Reshape", {value, Ints(*target)});
  // Runtimes have Squeeze and Unsqueeze for fewer element types than Reshape.
  if (!from.shape || !IsComputable(from.dtype)) return {};
  if (const Numbers added = ExtraAxes(shape, *from.shape); !added.empty()) return Unsqueeze(value, added);
  if (const Numbers dropped = ExtraAxes(*from.shape, shape); !dropped.empty()) return Squeeze(value, dropped);
  return {};
}

ValueId Match::Transpose(ValueId value, const Numbers& permutation) {
  Numbers both = permutation;
  const std::optional<Numbers> earlier =
      IsFrom(value, "Transpose") ? ops::PermutationOf(call(value)) : std::nullopt;
  if (earlier && earlier->size() == both.size()) {
    both = ops::Permuted(*earlier, permutation);
    value = node(value).inputs[0];
  }
  return std::ranges::is_sorted(both) ? value : Emit("Transpose", {value}, {{"perm", both}});
}

ValueId Match::ReplaceAll(const ValueList& old_values, const ValueList& new_values) {
  ValueId for_result;
  for (size_t i = 0; i < old_values.size(); ++i) {
    if (old_values[i] == result()) {
      for_result = new_values[i];
    } else if (old_values[i]) {
      AlsoReplace(old_values[i], new_values[i]);
    }
  }
  return for_result;
}

}  // namespace graphkiln
