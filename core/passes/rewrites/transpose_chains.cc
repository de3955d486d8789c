// Joins transposes, and moves them to where they cancel or cost nothing.
#include <algorithm>

#include "core/ops/permutation.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

ValueId JoinTransposes(Match& m) {
  const std::optional<Numbers> first = ops::PermutationOf(m.call("inner"));
  const std::optional<Numbers> second = ops::PermutationOf(m.root());
  return first && second && first->size() == second->size() ? m.Transpose(m["inner"], *second) : ValueId();
}

// Axes of length 1 can go anywhere without an element moving. It pays once the Reshape has joined its
// neighbour.
ValueId TransposeToReshape(Match& m) {
  std::optional<Numbers> order = ops::PermutationOf(m.call("moved"));
  if (!order || !m.type(m.result()).shape) return {};
  std::erase_if(*order, [&](int64_t axis) { return m.dim(m.node(m["moved"]).inputs[0], axis).Is(1); });
  return std::ranges::is_sorted(*order) && m.graph().op(m.node(m["other"]).op).def != nullptr
             ? m.Reshape(m["x"], *m.type(m.result()).shape)
             : ValueId();
}

// The first Reshape only joins axes, and the second parts them again.
ValueId TransposeBetweenReshapes(Match& m) {
  const std::optional<Numbers> order = ops::PermutationOf(m.call("moved"));
  const std::optional<Dims>& fine = m.type(m["x"]).shape;
  const std::optional<Dims>& coarse = m.type(m["joined"]).shape;
  if (!order || !fine || !coarse || !m.type(m.result()).shape) return {};
  std::vector<Numbers> groups;
  int64_t axis = 0;
  for (const Dim& length : *coarse) {
    Numbers& group = groups.emplace_back();
    for (Dim product = 1; !ProvablyEqual(product, length); product = product * (*fine)[group.back()]) {
      if (axis == std::ssize(*fine)) return {};
      group.push_back(axis++);
    }
  }
  Numbers permutation;
  for (const Numbers& group : ops::Permuted(groups, *order))
    std::ranges::copy(group, std::back_inserter(permutation));
  if (axis != std::ssize(*fine) ||
      !ProvablyEqual(ops::Permuted(*fine, permutation), *m.type(m.result()).shape))
    return {};
  return m.Transpose(m["x"], permutation);
}

// Builds the transpose of a value from the transposes of what it is computed from.
class Lifter {
 public:
  Lifter(Match& m, Numbers permutation) : m_(m), permutation_(std::move(permutation)) {}

  ValueId Transposed(ValueId value) {
    if (!value || m_.rank(value) == 0) return value;
    if (const auto done = lifted_.find(value); done != lifted_.end()) return done->second;
    const ValueId lifted = CanLookInto(value) ? Through(value) : AtLeaf(value);
    return lifted_[value] = lifted;
  }

  ValueId Through(ValueId value) {
    --nodes_left_;
    ValueList inputs = m_.node(value).inputs;
    for (ValueId& input : inputs) {
      const bool is_given = static_cast<bool>(input);
      input = Transposed(input);
      if (is_given && !input) return {};
    }
    if (!m_.IsFrom(value, "Concat")) return m_.EmitLike(value, inputs);
    const std::optional<int64_t> axis = AxisOf(m_, value);
    return axis ? m_.EmitLike(value, inputs, {{"axis", ops::Inverse(permutation_)[*axis]}}) : ValueId();
  }

  bool IsLiftable(ValueId value) const {
    return m_.IsComputed(value) && m_.rank(value) == std::ssize(permutation_) &&
           std::cmp_less_equal(m_.node(value).inputs.size(), kMostNodes) &&
           m_.graph().op(m_.node(value).op).def != nullptr &&
           (Has(m_.traits(value), kElementwise) || m_.IsFrom(value, "Concat"));
  }

  // Building costs more than looking, and most transposes have no other above them.
  bool ReachesTranspose(ValueId value, int& budget) const {
    if (m_.IsFrom(value, "Transpose")) return true;
    if (!IsLiftable(value) || budget <= 0) return false;
    --budget;
    return std::ranges::any_of(m_.node(value).inputs,
                               [&](ValueId input) { return ReachesTranspose(input, budget); });
  }

  static constexpr int kMostNodes = 12;

 private:
  bool CanLookInto(ValueId value) const {
    int budget = nodes_left_;
    return IsLiftable(value) && ReachesTranspose(value, budget);
  }

  ValueId AtLeaf(ValueId value) {
    const int64_t missing = std::ssize(permutation_) - m_.rank(value);
    if (m_.rank(value) < 0 || missing < 0) return {};
    Dims shape = *m_.type(value).shape;
    if (Product(shape).Is(1)) return value;
    shape.insert(shape.begin(), missing, 1);
    return m_.Transpose(m_.Reshape(value, shape), permutation_);
  }

  Match& m_;
  Numbers permutation_;
  int nodes_left_ = kMostNodes;
  absl::flat_hash_map<ValueId, ValueId> lifted_;
};

ValueId LiftTranspose(Match& m) {
  const std::optional<Numbers> permutation = ops::PermutationOf(m.root());
  if (!permutation) return {};
  Lifter lifter(m, *permutation);
  int budget = Lifter::kMostNodes;
  return lifter.IsLiftable(m["y"]) && lifter.ReachesTranspose(m["y"], budget) ? lifter.Through(m["y"])
                                                                              : ValueId();
}

ValueId SinkTransposes(Match& m) {
  const std::optional<Numbers> permutation = ops::PermutationOf(m.call("first"));
  if (!permutation || permutation != ops::PermutationOf(m.call("second"))) return {};
  Lifter lifter(m, ops::Inverse(*permutation));
  return lifter.IsLiftable(m.result()) ? m.Transpose(lifter.Through(m.result()), *permutation) : ValueId();
}

ValueId TransposeIntoGemm(Match& m) {
  if (ops::PermutationOf(m.call("moved")) != Numbers{1, 0}) return {};
  ValueList inputs = m.node(m.result()).inputs;
  const bool is_left = inputs[0] == m["moved"];
  inputs[is_left ? 0 : 1] = m["x"];
  const std::string flag = is_left ? "transA" : "transB";
  const Attributes flipped = {{flag, int64_t{m.root().Int(flag, 0) == 0 ? 1 : 0}}};
  if (m.root().Is("Gemm")) return m.EmitLike(m.result(), inputs, flipped);
  const bool is_gemm = m.rank(inputs[0]) == 2 && m.rank(inputs[1]) == 2 && IsWideFloat(m.type(m["x"]).dtype);
  return is_gemm ? m.Emit("Gemm", inputs, flipped) : ValueId();
}

constexpr auto kTransposeChains = std::to_array<Rewrite>({
    {"join_transposes", "Transpose(inner=Transpose())", JoinTransposes, kTidies},
    {"transpose_to_reshape", "moved=Transpose(other=@reshapes(x)); other=@reshapes(moved=Transpose(x))",
     TransposeToReshape},
    {"transpose_between_reshapes", "Reshape(moved=Transpose(joined=Reshape(x)))", TransposeBetweenReshapes},
    {"lift_transpose", "Transpose(y)", LiftTranspose},
    {"sink_transposes",
     "@elementwise(first=Transpose(), second=Transpose()); Concat(first=Transpose(), second=Transpose())",
     SinkTransposes},
    {"transpose_into_gemm", "Gemm|MatMul(moved=Transpose(x), _); Gemm|MatMul(_, moved=Transpose(x))",
     TransposeIntoGemm, kRounds},
});

}  // namespace

std::span<const Rewrite> TransposeChains() { return kTransposeChains; }

}  // namespace graphkiln::rewrites
