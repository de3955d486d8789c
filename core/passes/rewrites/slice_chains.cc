// Ops that cut tensors up and put them together.
#include <algorithm>
#include <map>

#include "core/ops/slicing.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

// Bounds what a long chain of joins may copy.
constexpr size_t kMostJoined = 256;

ValueId EmitPiece(Match& m, const Piece& piece) {
  if (piece.begin == 0 && m.dim(piece.whole, piece.axis).Is(piece.end)) return piece.whole;
  return m.Slice(piece.whole, {piece.begin}, {piece.end}, {piece.axis});
}

ValueId JoinSlices(Match& m) {
  const std::optional<Piece> first = PieceOf(m, m["inner"]);
  const std::optional<Piece> second = PieceOf(m, m.result());
  if (first && second && first->axis == second->axis)
    return EmitPiece(m,
                     {first->whole, first->axis, first->begin + second->begin, first->begin + second->end});
  Numbers starts;
  Numbers ends;
  Numbers axes;
  for (const ValueId slice : {m["inner"], m.result()}) {
    const auto cuts = ops::CutsOf(m.call(slice)).value_or(std::nullopt);
    if (!cuts) return {};
    for (const ops::Cut& cut : *cuts) {
      if (cut.step != 1 || !cut.start.constant() || !cut.end.constant() ||
          std::ranges::count(axes, cut.axis) > 0)
        return {};
      starts.push_back(*cut.start.constant());
      ends.push_back(*cut.end.constant());
      axes.push_back(static_cast<int64_t>(cut.axis));
    }
  }
  return m.Slice(m["x"], starts, ends, axes);
}

ValueId SlicesToSplit(Match& m) {
  const std::optional<Piece> first = PieceOf(m, m.result());
  if (!first || first->begin != 0) return {};
  std::map<int64_t, std::pair<int64_t, ValueId>> by_begin = {{0, {first->end, m.result()}}};
  for (const ValueId sibling : m.Readers(m["x"], "Slice")) {
    const std::optional<Piece> piece = PieceOf(m, sibling);
    if (piece && piece->axis == first->axis) by_begin.try_emplace(piece->begin, piece->end, sibling);
  }
  ValueList slices;
  Numbers lengths;
  for (int64_t begin = 0; !m.dim(m["x"], first->axis).Is(begin); begin += lengths.back()) {
    const auto next = by_begin.find(begin);
    if (next == by_begin.end() || next->second.first == begin) return {};
    lengths.push_back(next->second.first - begin);
    slices.push_back(next->second.second);
  }
  return slices.size() > 1 ? m.ReplaceAll(slices, m.Split(m["x"], first->axis, lengths)) : ValueId();
}

// Folding takes nodes of one output.
ValueId SplitOfConstant(Match& m) {
  const ValueList parts = m.node(m.result()).outputs;
  ValueList slices;
  for (const ValueId part : parts) {
    const std::optional<Piece> piece = part ? PieceOf(m, part) : std::nullopt;
    if (!piece) return {};
    slices.push_back(EmitPiece(m, *piece));
  }
  return m.ReplaceAll(parts, slices);
}

// The root divides a part of another Split further.
ValueId JoinSplits(Match& m) {
  const ValueId part = m["part"];
  const std::optional<Division> fine = DivisionOf(m, m.result());
  const std::optional<Division> coarse = DivisionOf(m, part);
  if (!fine || !coarse || fine->axis != coarse->axis || !m.HasOneReader(part)) return {};
  ValueList parts = m.node(part).outputs;
  const ValueList& finer = m.node(m.result()).outputs;
  Numbers lengths = coarse->lengths;
  const int64_t place = m.graph().value(part).position;
  parts.insert(parts.erase(parts.begin() + place), finer.begin(), finer.end());
  lengths.insert(lengths.erase(lengths.begin() + place), fine->lengths.begin(), fine->lengths.end());
  return m.ReplaceAll(parts, m.Split(m["x"], fine->axis, lengths));
}

ValueId JoinConcats(Match& m) {
  const std::optional<int64_t> axis = AxisOf(m, m.result());
  const ValueList& inputs = m.node(m.result()).inputs;
  ValueList parts;
  for (const ValueId input : inputs) {
    if (!input || !axis) return {};
    if (m.IsFrom(input, "Concat") && AxisOf(m, input) == axis && m.HasOneReader(input) &&
        inputs.size() + m.node(input).inputs.size() <= kMostJoined) {
      std::ranges::copy(m.node(input).inputs, std::back_inserter(parts));
    } else {
      parts.push_back(input);
    }
  }
  return parts == inputs ? ValueId() : m.EmitLike(m.result(), parts);
}

ValueId DropEmptyParts(Match& m) {
  const std::optional<int64_t> axis = AxisOf(m, m.result());
  ValueList parts;
  std::ranges::copy_if(m.node(m.result()).inputs, std::back_inserter(parts),
                       [&](ValueId part) { return !axis || !part || !m.dim(part, *axis).Is(0); });
  if (parts.empty() || parts.size() == m.root().input_count()) return {};
  return parts.size() == 1 ? parts[0] : m.EmitLike(m.result(), parts);
}

// Pieces in their order are one piece. In another, as in a roll, they are a Gather, which copies a row at a
// time.
ValueId ConcatOfPieces(Match& m) {
  constexpr int64_t kShortestRow = 16;
  const std::optional<Piece> first = PieceOf(m, m["first"]);
  if (!first || AxisOf(m, m.result()) != first->axis) return {};
  const std::optional<int64_t> length = m.dim(m.result(), first->axis).constant();
  const bool may_gather =
      length && std::cmp_less_equal(*length, kMaxListLength) &&
      Product(std::span(*m.type(first->whole).shape).subspan(first->axis + 1)).IsAtLeast(kShortestRow);
  Numbers indices;
  int64_t end = first->begin;
  bool are_in_order = true;
  for (const ValueId part : m.node(m.result()).inputs) {
    const std::optional<Piece> piece = PieceOf(m, part);
    if (!piece || piece->whole != first->whole || piece->axis != first->axis) return {};
    are_in_order &= std::exchange(end, piece->end) == piece->begin;
    for (int64_t index = piece->begin; may_gather && index < piece->end; ++index) indices.push_back(index);
  }
  if (are_in_order) return EmitPiece(m, {first->whole, first->axis, first->begin, end});
  return may_gather ? m.Emit("Gather", {first->whole, m.Ints(indices)}, {{"axis", first->axis}}) : ValueId();
}

// The piece as one of a single input of the Concat that it is cut from.
std::optional<Piece> InsideConcat(const Match& m, std::optional<Piece> piece) {
  if (!piece || AxisOf(m, piece->whole) != piece->axis || m.node(piece->whole).inputs.size() > kMostJoined)
    return std::nullopt;
  for (const ValueId part : m.node(piece->whole).inputs) {
    const std::optional<int64_t> length = part ? m.dim(part, piece->axis).constant() : std::nullopt;
    if (!length || piece->begin < 0) break;
    if (piece->end <= *length) return Piece{part, piece->axis, piece->begin, piece->end};
    piece->begin -= *length;
    piece->end -= *length;
  }
  return std::nullopt;
}

ValueId PiecesOfConcat(Match& m) {
  const ValueList parts = m.node(m.result()).outputs;
  ValueList sources;
  for (const ValueId part : parts) {
    const std::optional<Piece> inside = part ? InsideConcat(m, PieceOf(m, part)) : std::nullopt;
    if (!inside) return {};
    sources.push_back(EmitPiece(m, *inside));
  }
  return m.ReplaceAll(parts, sources);
}

ValueId JoinGathers(Match& m) {
  const std::optional<int64_t> axis = AxisOf(m, m["inner"]);
  if (!axis || axis != AxisOf(m, m.result()) || m.rank(m["first"]) != 1) return {};
  return m.EmitLike(m["inner"], {m["x"], m.Emit("Gather", {m["first"], m["second"]})});
}

ValueId SqueezeOfSlice(Match& m) {
  const std::optional<Piece> piece = PieceOf(m, m["row"]);
  const std::optional<Numbers> axes = m.root().List("axes", 1);
  if (!piece || piece->end != piece->begin + 1 || !axes || axes->size() != 1 ||
      AxisIn(m, m["row"], axes->front()) != piece->axis)
    return {};
  return m.Emit("Gather", {piece->whole, m.Constant(MakeTensor<int64_t>(DType::kI64, {}, {piece->begin}))},
                {{"axis", piece->axis}});
}

constexpr auto kSliceChains = std::to_array<Rewrite>({
    {"split_of_constant", "Split(#x)", SplitOfConstant},
    {"pieces_of_concat", "Slice|Split(Concat())", PiecesOfConcat, kTidies},
    {"concat_of_pieces", "Concat(first)", ConcatOfPieces},
    {"drop_empty_parts", "Concat()", DropEmptyParts, kTidies},
    {"join_concats", "Concat()", JoinConcats},
    {"join_slices", "Slice(inner=Slice(x))", JoinSlices},
    {"slices_to_split", "Slice(x)", SlicesToSplit},
    {"join_splits", "Split(part=Split(x))", JoinSplits},
    {"join_gathers", "Gather(inner=Gather(x, #first), #second)", JoinGathers},
    {"squeeze_of_slice", "Squeeze(row=Slice())", SqueezeOfSlice},
});

}  // namespace

std::span<const Rewrite> SliceChains() { return kSliceChains; }

}  // namespace graphkiln::rewrites
