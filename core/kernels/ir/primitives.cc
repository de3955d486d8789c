#include "core/kernels/ir/primitives.h"

#include <algorithm>
#include <array>

namespace graphkiln::kernels {
namespace {

constexpr auto kPrimitives = std::to_array<Primitive>({
    {Prim::kNone, ""},
    {Prim::kScalar, "scalar", Kind::kLeaf},
    {Prim::kSize, "size", Kind::kLeaf},
    {Prim::kPosition, "position", Kind::kLeaf},
    {Prim::kCopy, "copy", Kind::kElementwise, 1, 0, Takes::kEither},
    {Prim::kAdd, "add", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kSub, "sub", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kMul, "mul", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kDiv, "div", Kind::kElementwise, 2, 4},
    {Prim::kNeg, "neg", Kind::kElementwise, 1, 1, Takes::kEither},
    {Prim::kAbs, "abs", Kind::kElementwise, 1, 1, Takes::kEither},
    {Prim::kMaximum, "maximum", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kMinimum, "minimum", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kLess, "less", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kLessEqual, "less_equal", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kEqual, "equal", Kind::kElementwise, 2, 1, Takes::kEither},
    {Prim::kWhere, "where", Kind::kElementwise, 3, 1, Takes::kEither},
    {Prim::kAnd, "and", Kind::kElementwise, 2, 1, Takes::kIntegers},
    {Prim::kOr, "or", Kind::kElementwise, 2, 1, Takes::kIntegers},
    {Prim::kXor, "xor", Kind::kElementwise, 2, 1, Takes::kIntegers},
    {Prim::kSqrt, "sqrt", Kind::kElementwise, 1, 6},
    {Prim::kExp, "exp", Kind::kElementwise, 1, 12},
    {Prim::kExpm1, "expm1", Kind::kElementwise, 1, 16},
    {Prim::kLog, "log", Kind::kElementwise, 1, 16},
    {Prim::kLog1p, "log1p", Kind::kElementwise, 1, 20},
    {Prim::kTanh, "tanh", Kind::kElementwise, 1, 16},
    {Prim::kErf, "erf", Kind::kElementwise, 1, 16},
    {Prim::kSin, "sin", Kind::kElementwise, 1, 16},
    {Prim::kCos, "cos", Kind::kElementwise, 1, 16},
    {Prim::kPow, "pow", Kind::kElementwise, 2, 40},
    {Prim::kBernoulli, "bernoulli", Kind::kElementwise, 3, 8, Takes::kIntegers},
    {Prim::kGather, "gather", Kind::kIndexing, 0, 2},
    {Prim::kGatherOr, "gather_or", Kind::kIndexing, 1, 2},
    {Prim::kSum, "sum", Kind::kReduction, 1, 3, Takes::kEither},
    {Prim::kMean, "mean", Kind::kReduction, 1, 3},
    {Prim::kVariance, "variance", Kind::kReduction, 1, 4},
    {Prim::kDeviation, "deviation", Kind::kReduction, 1, 4},
    {Prim::kMax, "max", Kind::kReduction, 1, 2, Takes::kEither},
    {Prim::kMin, "min", Kind::kReduction, 1, 2, Takes::kEither},
    {Prim::kPermute, "permute", Kind::kReindexing},
    {Prim::kReshape, "reshape", Kind::kReindexing},
    {Prim::kBroadcast, "broadcast", Kind::kReindexing},
    {Prim::kSlice, "slice", Kind::kReindexing},
    {Prim::kProduct, "product", Kind::kLibrary},
    {Prim::kConcat, "concat", Kind::kLibrary},
    {Prim::kRelayout, "relayout", Kind::kLibrary},
    {Prim::kGroupRows, "group_rows", Kind::kLibrary},
    {Prim::kSeed, "seed", Kind::kLibrary},
    {Prim::kBorrow, "borrow", Kind::kLibrary},
    {Prim::kHeadLoss, "head_loss", Kind::kLibrary},
    {Prim::kHeadLossBackward, "head_loss_backward", Kind::kLibrary},
    {Prim::kAttention, "attention", Kind::kTiled},
    {Prim::kAttentionBackward, "attention_backward", Kind::kTiled},
    {Prim::kDepthwiseBackward, "depthwise_backward", Kind::kTiled},
    {Prim::kLoad, "load"},
    {Prim::kStore, "store", Kind::kOther, 1},
    {Prim::kView, "view"},
    {Prim::kKernel, "kernel"},
});
static_assert(std::ranges::is_sorted(kPrimitives, {}, &Primitive::id) &&
              kPrimitives.size() == static_cast<size_t>(Prim::kKernel) + 1);

}  // namespace

const Primitive& InfoOf(Prim prim) { return kPrimitives.at(static_cast<size_t>(prim)); }

Prim PrimOf(const Graph& graph, NodeId node) {
  static const auto kByName = [] {
    absl::flat_hash_map<std::string_view, Prim> prims;
    for (const Primitive& primitive : kPrimitives) prims[primitive.name] = primitive.id;
    return prims;
  }();
  return node && graph.op(node).domain == kDomain ? kByName.at(graph.op(node).name) : Prim::kNone;
}

}  // namespace graphkiln::kernels
