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

namespace {

// Along the axis of the Split that gives `part`. Empty unless all are known.
const Numbers& EndsOfParts(const Match& m, ValueId part) {
  return m.facts().EndsOfParts(m.graph().value(part).producer, [&] {
    constexpr size_t kMostParts = 256;  // A rewrite that replaces them all compares each with each.
    const std::optional<int64_t> axis = AxisOf(m, part);
    if (!axis || m.node(part).outputs.size() > kMostParts) return Numbers();
    Numbers ends;
    Dim end = 0;
    for (const ValueId output : m.node(part).outputs) {
      end = end + (output ? m.dim(output, *axis) : Dim());
      if (!end.constant()) return Numbers();
      ends.push_back(*end.constant());
    }
    return ProvablyEqual(end, m.dim(m.node(part).inputs[0], *axis)) ? ends : Numbers();
  });
}

}  // namespace

std::optional<Division> DivisionOf(const Match& m, ValueId part) {
  Numbers lengths = EndsOfParts(m, part);
  if (lengths.empty()) return std::nullopt;
  std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  return Division{*AxisOf(m, part), std::move(lengths)};
}

std::optional<Piece> PieceOf(const Match& m, ValueId value) {
  if (m.IsFrom(value, "Split")) {
    const Numbers& ends = EndsOfParts(m, value);
    if (ends.empty()) return std::nullopt;
    const size_t own = m.graph().value(value).position;
    return Piece{m.node(value).inputs[0], *AxisOf(m, value), own == 0 ? 0 : ends[own - 1], ends[own]};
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
