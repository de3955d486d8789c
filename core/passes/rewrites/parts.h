// What several families of rewrites ask about a value.
#pragma once

#include <optional>

#include "core/passes/rewriting/match.h"

namespace graphkiln::rewrites {

using Numbers = Match::Numbers;

// Counted from the front. Nothing if the value's rank is unknown, or it has no such axis.
std::optional<int64_t> AxisIn(const Match& m, ValueId value, int64_t axis);
// The axis of the Concat, Split, Gather or Softmax that gives the value.
std::optional<int64_t> AxisOf(const Match& m, ValueId value, int64_t fallback = 0);

// Consecutive slices along one axis of known length, which a Slice or a Split cuts out.
struct Piece {
  ValueId whole;
  int64_t axis = 0;
  int64_t begin = 0;
  int64_t end = 0;
};
std::optional<Piece> PieceOf(const Match& m, ValueId value);

// The axis along which each output of the root, a Split, is cut, and their lengths.
struct Division {
  int64_t axis = 0;
  Numbers lengths;
};
std::optional<Division> DivisionOf(const Match& m, ValueId part);

// It has one element, and a rank that does not raise that of `other`.
bool IsScalarBeside(const Match& m, ValueId value, ValueId other);

// In 16 bits, a folded scale could overflow or vanish.
inline bool IsWideFloat(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; }

// A constant of that length, all of whose elements are `number`.
ValueId Filled(Match& m, DType dtype, int64_t length, double number);

}  // namespace graphkiln::rewrites
