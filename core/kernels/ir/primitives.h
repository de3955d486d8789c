// The ops that ATen's are expanded into, and those that the caller gets in the end.
#pragma once

#include <stdexcept>
#include <string_view>

#include "core/ir/graph.h"

namespace graphkiln::kernels {

inline constexpr std::string_view kDomain = "graphkiln";

enum class Kind : uint8_t {
  kOther,
  kLeaf,         // Has no inputs, and is never stored.
  kElementwise,  // Its inputs have its shape. It computes in f32 or i64, and only a copy converts.
  kIndexing,     // Reads its first input from memory, where the others say. indexing.h has the shapes.
  kReduction,    // Over its "axes", which stay with size 1.
  kReindexing,   // Picks elements, wherever they may come to lie. The layouts pass removes these.
  kLibrary,      // The caller runs it on PyTorch's own kernels.
  kTiled,        // The target has a kernel of its own for it. tiled.h says more.
};

enum class Prim : uint8_t {
  kNone,
  kScalar,    // "value"
  kSize,      // "size", a dimension.
  kPosition,  // Counts up from "start". As with a size, an i64 is exact and an f32 is rounded.
  kCopy,      // Rounds to a float. To an integer it drops the fraction, and wraps around.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kNeg,
  kAbs,
  kMaximum,
  kMinimum,
  kLess,
  kLessEqual,
  kEqual,
  kWhere,
  kAnd,
  kOr,
  kXor,
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kSin,
  kCos,
  kPow,
  kBernoulli,  // Whether the random number of a seed and a counter is below a threshold.
  kGather,     // An index out of range makes the kernel fail.
  kGatherOr,   // An index out of range gives its last input.
  kSum,
  kMean,
  kVariance,
  kDeviation,  // Its square root, which an f32 holds where the variance would overflow or vanish.
  kMax,
  kMin,
  kPermute,    // "axes"
  kReshape,    // To its type's shape, as is the next.
  kBroadcast,  //
  kSlice,      // "axis", "start" and "step"
  kProduct,    // Of two matrices or batches, and with a row to add.
  kConcat,     // "axis"
  kRelayout,   // A copy, for elements that kernels do not store.
  kGroupRows,  // Sums the rows that have one index. Also gives each index's row among the sums, or -1.
  kSeed,       // Draws an i64 from PyTorch's generator.
  kBorrow,     // A view whose reader checks for itself that nobody has changed it, and so autograd must not.
  kHeadLoss,
  kHeadLossBackward,
  kAttention,
  kAttentionBackward,
  kDepthwiseBackward,  // The gradients of a convolution that has one filter for each channel.
  kLoad,               // Only in a loop nest.
  kStore,              // Gives fresh memory with its type's strides.
  kView,               // Its type's shape and strides, from "offset" in its input.
  kKernel,
};

// What a primitive's operands may be. A bool counts as the float 0 or 1.
enum class Takes : uint8_t { kFloats, kIntegers, kEither };

struct Primitive {
  Prim id;
  std::string_view name;
  Kind kind = Kind::kOther;
  size_t arity = 0;  // Its operands in a loop nest, beside any indices.
  int work = 0;      // The time for an element, in multiply-adds of a matrix product.
  Takes takes = Takes::kFloats;
};

const Primitive& InfoOf(Prim prim);
// kNone for any other op, and for no node.
Prim PrimOf(const Graph& graph, NodeId node);
inline Prim ProducerOf(const Graph& graph, ValueId value) {
  return PrimOf(graph, graph.value(value).producer);
}
inline Kind KindOf(Prim prim) { return InfoOf(prim).kind; }
inline bool IsFusible(Prim prim) {
  return KindOf(prim) == Kind::kElementwise || KindOf(prim) == Kind::kIndexing ||
         KindOf(prim) == Kind::kReduction;
}

inline bool IsComparison(Prim prim) {
  return prim == Prim::kLess || prim == Prim::kLessEqual || prim == Prim::kEqual || prim == Prim::kBernoulli;
}
inline bool IsHeadLoss(Prim prim) { return prim == Prim::kHeadLoss || prim == Prim::kHeadLossBackward; }
inline bool IsSpread(Prim prim) { return prim == Prim::kVariance || prim == Prim::kDeviation; }

inline bool IsNarrowFloat(DType dtype) { return dtype == DType::kBF16 || dtype == DType::kF16; }

// What kernels can compute and write.
inline bool IsStorable(DType dtype) {
  return dtype == DType::kF32 || IsNarrowFloat(dtype) || dtype == DType::kBool || dtype == DType::kI64 ||
         dtype == DType::kI32 || dtype == DType::kI16 || dtype == DType::kI8 || dtype == DType::kU8;
}
// An f64 is rounded to f32 as it is read.
inline bool IsLoadable(DType dtype) { return IsStorable(dtype) || dtype == DType::kF64; }

// That random number is from 0 and below this.
inline constexpr int64_t kBernoulliRange = int64_t{1} << 31U;

inline constexpr std::string_view kAxes = "axes";
inline constexpr std::string_view kOffset = "offset";
// On a view: it is for ATen or the caller, and not for one of these ops.
inline constexpr std::string_view kOwns = "owns";
// On a fusible node that works on a slice of the rows: a number from 1. No kernel has two such slices.
inline constexpr std::string_view kSliceAttribute = "row_slice";
// On a node whose code is generated, beside the planner's kOverwrites: its position among the compiled
// kernels, the sizes that it takes, and the request's nodes that it computes.
inline constexpr std::string_view kKernelAttribute = "kernel";
inline constexpr std::string_view kNumbers = "numbers";
inline constexpr std::string_view kOrigins = "origins";
// From the caller: why kernels must leave this ATen node alone. In the result: why they did.
inline constexpr std::string_view kUnfusedAttribute = "graphkiln.unfused";
// On an ATen node, until layouts are chosen: how many of its first inputs go channels last, or else the
// position of the input whose layout its outputs take.
inline constexpr std::string_view kChannelsLastAttribute = "graphkiln.channels_last";
inline constexpr std::string_view kFollowsAttribute = "graphkiln.follows";

// Ends the expansion of one op, however deep in a formula. The text is the reason that users are given.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void Require(bool holds, const char* otherwise = "an argument that kernels do not cover") {
  if (!holds) throw Unsupported(otherwise);
}

}  // namespace graphkiln::kernels
