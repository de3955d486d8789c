#include "core/passes/rewrites/parts.h"

#include <numeric>

#include "core/ops/evaluation.h"
#include "core/ops/slicing.h"

namespace graphkiln::rewrites {

std::optional<int64_t> AxisIn(const Match& m, ValueId value, int64_t axis) {
  return ops::Position(axis, std::max<int64_t>(m.rank(value), 0));
}

std::optional<int64_t> AxisOf(const Match& m, ValueId value, int64_t fallback) {
  return AxisIn(m, m.node(value).inputs[0], m.call(value).Int("axis", fallback));
}

std::optional<Division> DivisionOf(const Match& m, ValueId part) {
  constexpr size_t kMostParts = 256;  // Each part may ask.
  const std::optional<int64_t> axis = AxisOf(m, part);
  if (!axis || m.node(part).outputs.size() > kMostParts) return std::nullopt;
  Division division{*axis};
  Dim total = 0;
  for (const ValueId output : m.node(part).outputs) {
    if (!output || !m.dim(output, *axis).constant()) return std::nullopt;
    total = total + division.lengths.emplace_back(*m.dim(output, *axis).constant());
  }
  return ProvablyEqual(total, m.dim(m.node(part).inputs[0], *axis)) ? std::optional(division) : std::nullopt;
}

std::optional<Piece> PieceOf(const Match& m, ValueId value) {
  if (m.IsFrom(value, "Split")) {
    const std::optional<Division> division = DivisionOf(m, value);
    if (!division) return std::nullopt;
    const auto own = division->lengths.begin() + m.graph().value(value).position;
    const int64_t begin = std::accumulate(division->lengths.begin(), own, int64_t{0});
    return Piece{m.node(value).inputs[0], division->axis, begin, begin + *own};
  }
  if (!m.IsFrom(value, "Slice")) return std::nullopt;
  const auto cuts = ops::CutsOf(m.call(value)).value_or(std::nullopt);
  if (!cuts || cuts->size() != 1 || cuts->front().step != 1) return std::nullopt;
  const ValueId whole = m.node(value).inputs[0];
  const auto axis = static_cast<int64_t>(cuts->front().axis);
  const ops::Run run = ops::RunOf(cuts->front(), m.dim(whole, axis));
  if (!run.first) return std::nullopt;
  return Piece{whole, axis, *run.first, *run.first + *run.count.constant()};
}

bool IsScalarBeside(const Match& m, ValueId value, ValueId other) {
  return m.type(value).shape && Product(*m.type(value).shape).Is(1) &&
         m.rank(value) <= std::max<int64_t>(m.rank(other), 0);
}

ValueId Filled(Match& m, DType dtype, int64_t length, double number) {
  return m.Emit("Tile", {m.Constant(MakeTensor<double>(dtype, {1}, {number})), m.Ints({length})});
}

}  // namespace graphkiln::rewrites
