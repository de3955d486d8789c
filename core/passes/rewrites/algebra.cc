// The laws of arithmetic and logic. The first two read traits, and so hold for a caller's own ops too.
#include <cmath>

#include "core/ops/inference.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

bool IsPlain(const Match& m, ValueId value, size_t inputs) {
  return !HasEffects(m.traits(value)) && m.node(value).inputs.size() == inputs &&
         m.node(value).outputs.size() == 1;
}

bool IsRegistered(const Match& m) { return m.graph().op(m.node(m.result()).op).def != nullptr; }

// Unlike registered ops, the caller's own may promote an element type.
bool KeepsType(const Match& m, ValueId input) {
  return IsRegistered(m) || ProvablyAlike(m.type(input), m.type(m.result()));
}

ValueId NeutralElement(Match& m) {
  const ValueId x = m["x"];
  const Traits traits = m.traits(m.result());
  const Fill fill = m.facts().FillOf(m["k"]);
  if (fill == Fill::kOther || !Has(traits, fill == Fill::kZeros ? kZeroIsNeutral : kOneIsNeutral) ||
      !IsPlain(m, m.result(), 2) || !KeepsType(m, x) || !ops::Absorbs(m.type(x).shape, m.type(m["k"]).shape))
    return {};
  const bool clears_sign = fill == Fill::kZeros && Has(traits, kCommutative) &&
                           !IsIntegral(m.type(IsRegistered(m) ? m["k"] : x).dtype);
  return clears_sign && m.facts().ZeroSignMatters(m.result()) ? ValueId() : x;
}

ValueId RepeatedUnary(Match& m) {
  const Node& outer = m.node(m.result());
  const Node& inner = m.node(m["once"]);
  if (inner.op != outer.op || m.traits(m["once"]) != m.traits(m.result()) || !IsPlain(m, m["once"], 1) ||
      !IsPlain(m, m.result(), 1) || !outer.attributes.empty() || !inner.attributes.empty())
    return {};
  const ValueId same = Has(m.traits(m.result()), kIdempotent) ? m["once"] : m["x"];
  return KeepsType(m, same) ? same : ValueId();
}

ValueId ConstantWhere(Match& m) {
  const Fill fill = m.facts().FillOf(m["c"]);
  const ValueId chosen = m[fill == Fill::kOnes ? "a" : "b"];
  return fill != Fill::kOther && m.HaveSameShape(chosen, m.result()) ? chosen : ValueId();
}

// Two factors far from 1 may be there to overflow, or to undo each other's overflow.
ValueId JoinFactors(Match& m) {
  const auto is_moderate = [&](ValueId k) {
    return std::abs(std::log2(std::abs(m.Real(k).value_or(0)))) < 20;
  };
  if (!IsWideFloat(m.type(m["a"]).dtype) || !is_moderate(m["a"]) || !is_moderate(m["b"])) return {};
  const bool are_alike = m.node(m["inner"]).op == m.node(m.result()).op;
  return m.EmitLike(m["inner"], {m["x"], m.Emit(are_alike ? "Mul" : "Div", {m["a"], m["b"]})});
}

ValueId JoinIntegerTerms(Match& m) {
  if (!IsInteger(m.type(m["a"]).dtype) || !m.Real(m["b"])) return {};
  const bool are_alike = m.node(m["inner"]).op == m.node(m.result()).op;
  return m.EmitLike(m["inner"], {m["x"], m.Emit(are_alike ? "Add" : "Sub", {m["a"], m["b"]})});
}

ValueId ClipOfRelu(Match& m) {
  const bool is_floor_enough =
      m.Real(m["low"]) > 0 || (m.Real(m["low"]) == 0 && !m.facts().ZeroSignMatters(m.result()));
  return is_floor_enough ? m.EmitLike(m.result(), m["x"]) : ValueId();
}

constexpr auto kAlgebra = std::to_array<Rewrite>({
    {"neutral_element", "@one_is_neutral(x, #k); @zero_is_neutral(x, #k)", NeutralElement},
    {"repeated_unary", "@self_inverse(once=@self_inverse(x)); @idempotent(once=@idempotent(x))",
     RepeatedUnary},
    {"first_power", "Pow(x, 1)", [](Match& m) { return m["x"]; }},
    {"add_negated", "Add(a, Neg(b))", [](Match& m) { return m.Emit("Sub", {m["a"], m["b"]}); }},
    {"subtract_negated", "Sub(a, Neg(b))", [](Match& m) { return m.Emit("Add", {m["a"], m["b"]}); }},
    {"constant_where", "Where(#c, a, b)", ConstantWhere},
    // Runtimes clear the sign of a zero that Where takes from its first choice.
    {"where_not", "Where(Not(c), a, b)",
     [](Match& m) {
       return m.facts().ZeroSignMatters(m.result()) ? ValueId() : m.Emit("Where", {m["c"], m["b"], m["a"]});
     }},
    {"clip_of_relu", "Clip(Relu(x), low)", ClipOfRelu},
    {"join_integer_terms", "Add|Sub(inner=Add|Sub(x, #a), #b)", JoinIntegerTerms},
    {"join_factors", "Mul|Div(inner=Mul|Div(x, #a), #b)", JoinFactors, kRounds},
    {"times_reciprocal", "Mul(a, Reciprocal(b)); Mul(a, Div(1, b))",
     [](Match& m) { return IsFloat(m.type(m["b"]).dtype) ? m.Emit("Div", {m["a"], m["b"]}) : ValueId(); },
     kRounds},
});

}  // namespace

std::span<const Rewrite> Algebra() { return kAlgebra; }

}  // namespace graphkiln::rewrites
