// Attention over [batch, heads, length, size], and the rotation of positions before it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ops/inference.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

// The value, repeated along that axis to the length which `like` has at `like_axis`.
ValueId SpreadLike(Match& m, ValueId value, int64_t axis, ValueId like, int64_t like_axis) {
  if (!value || ProvablyEqual(m.dim(value, axis), m.dim(like, like_axis))) return value;
  const ValueId length = m.Emit("Shape", {like}, {{"start", like_axis}, {"end", like_axis + 1}});
  const ValueId ones = m.Ints(Numbers(-1 - axis, 1));
  return m.Emit("Expand", {value, m.Emit("Concat", {length, ones}, {{"axis", int64_t{0}}})});
}

// Unguarded, sizes of one name count as equal. The op fails where they are not.
Type TrustedType(const Match& m, ValueId value) {
  return m.is_unguarded() ? AsDeclared(m.type(value)) : m.type(value);
}

// The op broadcasts nothing but the mask, and takes three axes for one head.
bool AreHeads(const Match& m, ValueId value) {
  const ValueId q = m["q"];
  const bool has_heads = m.rank(q) == 4 && m.dim(q, 1).constant() > 0 && m.dim(value, 1) == m.dim(q, 1);
  return m.rank(value) == m.rank(q) && (has_heads || m.rank(q) == 3) && m.type(value).dtype == DType::kF32 &&
         ProvablyEqual(TrustedType(m, value).dim(0), TrustedType(m, q).dim(0));
}

// ONNX Runtime's Attention fails on an empty input.
bool MayBeEmpty(const Match& m, ValueId value) {
  return !std::ranges::all_of(*m.type(value).shape,
                              [&](const Dim& dim) { return m.graph().IsPositive(dim); });
}

// ONNX Runtime's Attention gives zeros for a row whose mask is nowhere above the lowest float. A Softmax
// gives equal weights there, or NaN if all is -inf. So a row of the lowest float moves up by one, and a
// row of -inf becomes NaN.
ValueId WithoutBlankRows(Match& m, ValueId mask) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  const ValueId highest = m.Emit("ReduceMax", {mask, m.Ints({-1})});
  const ValueId is_blank = m.Emit("Equal", {highest, m.Scalar(DType::kF32, kLowest)});
  const ValueId step = m.Scalar(DType::kF32, std::nextafter(kLowest, 0.0F) - kLowest);
  return m.Emit("Add", {mask, m.Emit("Where", {is_blank, step, m.Emit("Sub", {highest, highest})})});
}

ValueId Attention(Match& m) {
  const ValueId q = m["q"];
  const int64_t last = m.rank(q) - 1;
  if (!AreHeads(m, q) || !AreHeads(m, m["keys"]) || !AreHeads(m, m["v"]) ||
      AxisOf(m, m["weights"], -1) != last)
    return {};
  if (!m.is_unguarded() && (MayBeEmpty(m, q) || MayBeEmpty(m, m["keys"]) || MayBeEmpty(m, m["v"]))) return {};
  const bool is_one_head = last == 2;
  const ValueId factor = m["factor"] ? m["factor"] : m["divisor"];
  const double number = factor ? m.Real(factor).value_or(0) : 1;
  const bool is_moderate = number > 0x1p-20 && number < 0x1p20;
  if (!is_moderate || (factor && !IsScalarBeside(m, factor, q))) return {};
  ValueList inputs = {q, m.Transpose(m["keys"], is_one_head ? Numbers{0, 2, 1} : Numbers{0, 1, 3, 2}),
                      m["v"]};
  if (ValueId mask = m["mask"]) {
    if (m.rank(mask) < 2 || !ops::Absorbs(TrustedType(m, m["product"]).shape, TrustedType(m, mask).shape) ||
        !ProvablyEqual(TrustedType(m, mask).dim(-1), TrustedType(m, m["keys"]).dim(-1)))
      return {};
    if (!m.is_unguarded()) mask = WithoutBlankRows(m, mask);
    if (!mask) return {};
    inputs.push_back(
        SpreadLike(m, is_one_head && m.rank(mask) == 3 ? m.Unsqueeze(mask, {1}) : mask, -2, q, last - 1));
  }
  Attributes attributes = {{"scale", double{static_cast<float>(m["divisor"] ? 1 / number : number)}}};
  if (is_one_head)
    attributes.insert(attributes.end(), {{"q_num_heads", int64_t{1}}, {"kv_num_heads", int64_t{1}}});
  return m.Emit("Attention", inputs, std::move(attributes));
}

// What has each of its heads repeated in the value, as grouped queries need.
ValueId Ungrouped(const Match& m, ValueId value, ValueId repeated, ValueId heads) {
  const std::optional<Dims>& from = m.type(heads).shape;
  if (m.rank(heads) != 4 || m.rank(repeated) != 5 || m.rank(value) != 4 || !(*from)[1].constant()) return {};
  const auto is_shaped = [&](ValueId which, const Dims& shape) {
    return m.type(which).shape && ProvablyEqual(*m.type(which).shape, shape);
  };
  const auto with_copies = [&](const Dim& copies) {
    return Dims{(*from)[0], (*from)[1], copies, (*from)[2], (*from)[3]};
  };
  const Dim copies = m.dim(repeated, 2);
  const bool fits = copies.constant() > 0 && is_shaped(m.node(repeated).inputs[0], with_copies(1)) &&
                    is_shaped(repeated, with_copies(copies)) &&
                    is_shaped(value, {(*from)[0], (*from)[1] * copies, (*from)[2], (*from)[3]});
  return fits ? heads : ValueId();
}

ValueId GroupedQueries(Match& m) {
  if (m.root().input_count() > 4 || m.root().HasAttribute("kv_num_heads") ||
      m.dim(m["k"], 1) != m.dim(m["v"], 1))
    return {};
  // ONNX Runtime 1.23 holds a mask's heads against those of the keys.
  if (const ValueId mask = m.node(m.result()).input(3);
      mask && m.rank(mask) != 2 && !m.dim(mask, -3).Is(1) && !m.is_unguarded())
    return {};
  ValueList inputs = m.node(m.result()).inputs;
  inputs[1] = Ungrouped(m, inputs[1], m["all_k"], m["k"]);
  inputs[2] = Ungrouped(m, inputs[2], m["all_v"], m["v"]);
  return inputs[1] && inputs[2] ? m.EmitLike(m.result(), inputs) : ValueId();
}

// The first half of a value along its last axis, if the second half is provably the same.
ValueId RepeatedHalf(Match& m, ValueId value, int depth = 0) {
  constexpr int kDeepest = 6;
  if (depth == kDeepest || !m.IsComputed(value)) return {};
  const ValueList& inputs = m.node(value).inputs;
  if (m.IsFrom(value, "Concat"))
    return inputs.size() == 2 && inputs[0] == inputs[1] && AxisOf(m, value) == m.rank(value) - 1 ? inputs[0]
                                                                                                 : ValueId();
  const bool keeps_rows =
      m.IsFrom(value, "Unsqueeze")
          ? m.dim(value, -1) == m.dim(inputs[0], -1)
          : Has(m.traits(value), kElementwise) &&
                (inputs.size() == 1 || (inputs.size() == 2 && inputs[1] && m.rank(inputs[1]) == 0));
  return keeps_rows ? m.EmitLike(value, RepeatedHalf(m, inputs[0], depth + 1)) : ValueId();
}

// A table of [batch or 1, 1, length, size] as the op wants it: [batch, length, size / 2].
ValueId RotaryTable(Match& m, ValueId table, ValueId x) {
  const bool fits = m.rank(table) == 4 && m.dim(table, 1).Is(1) &&
                    ops::Absorbs(m.type(x).shape, m.type(table).shape) && m.dim(table, 2) == m.dim(x, 2) &&
                    m.dim(table, 3) == m.dim(x, 3);
  return fits ? SpreadLike(m, m.Squeeze(RepeatedHalf(m, table), {1}), -3, x, 0) : ValueId();
}

ValueId Rotary(Match& m) {
  const ValueId x = m["x"];
  const std::optional<Piece> front = PieceOf(m, m["front"]);
  const std::optional<Piece> back = PieceOf(m, m["back"]);
  if (m.rank(x) != 4 || m.type(x).dtype != DType::kF32 || !front || !back || AxisOf(m, m["turned"]) != 3 ||
      m.node(m["turned"]).inputs.size() != 2)
    return {};
  const int64_t half = front->end;
  const auto is_part = [&](const Piece& piece, int64_t begin) {
    return piece.whole == x && piece.axis == 3 && piece.begin == begin && piece.end == begin + half;
  };
  if (half == 0 || !is_part(*front, 0) || !is_part(*back, half) || !m.dim(x, 3).Is(2 * half)) return {};
  return m.Emit("RotaryEmbedding", {x, RotaryTable(m, m["cos"], x), RotaryTable(m, m["sin"], x)});
}

// The nodes that make a mask or a table fit are the same in every layer, and so end up as one.
constexpr auto kAttentionFusions = std::to_array<Rewrite>({
    {"rotary_embedding", "Add(Mul(x, cos), Mul(turned=Concat(Neg(back), front), sin))", Rotary,
     kRounds | kOpens, 23},
    {"attention",
     "product := MatMul(q, keys); scaled := product; scaled := Mul(product, #factor); scaled := Div(product, "
     "#divisor);"
     "scores := scaled; scores := Add(scaled, mask); MatMul(weights=Softmax(scores), v)",
     Attention, kRounds | kOpens, 23},
    {"grouped_queries",
     "Attention(_, Reshape(all_k=Expand(@reshapes(k))), Reshape(all_v=Expand(@reshapes(v))))", GroupedQueries,
     kRounds},
});

}  // namespace

std::span<const Rewrite> AttentionFusions() { return kAttentionFusions; }

}  // namespace graphkiln::rewrites
