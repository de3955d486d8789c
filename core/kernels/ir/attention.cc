#include "core/kernels/ir/attention.h"

#include <fmt/format.h>

#include "core/kernels/ir/tiled.h"

namespace graphkiln::kernels {
namespace {

// The heads of one position lie together, as the layers before and after want them.
Axes ByPosition() { return {0, 2, 1, 3}; }

Dims WithLast(Dims shape, const Dim& last) {
  shape.back() = last;
  return shape;
}

Dims ShapeOfScores(const Attention& attention) {
  return WithLast(attention.query.shape(), attention.key.size(2));
}
Dims ShapeOfResult(const Attention& attention) {
  return WithLast(attention.query.shape(), attention.value.size(3));
}

// The multiply-adds of so many products.
double OperationsIn(const Attention& attention, int products) {
  return products *
         attention.query.builder->graph().Estimate(Product(ShapeOfScores(attention)) * attention.key.size(3));
}

// A kernel trusts all of this.
void RequireFittingOperands(const Attention& attention) {
  const auto& [query, key, value] = std::tie(attention.query, attention.key, attention.value);
  Require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4 &&
          attention.masks.size() <= kMostScoreMasks);
  Require(IsStorable(query.dtype()) && IsFloat(query.dtype()) && key.dtype() == query.dtype() &&
              value.dtype() == query.dtype(),
          "an element type that kernels lack");
  Require(ProvablyEqual(key.shape(), WithLast(value.shape(), query.size(3))) &&
              ProvablyEqual(query.size(0), key.size(0)) && query.size(1).ExactDiv(key.size(1)).known(),
          "sizes that cannot be proved to fit");
}

TiledCall StartCall(Prim prim, const Attention& attention) {
  RequireFittingOperands(attention);
  TiledCall call(*attention.query.builder, prim);
  call.SetFlag("is_causal", attention.is_causal ? 1 : 0);
  call.SetFlag("is_safe", attention.is_safe ? 1 : 0);
  call.SetFlag("masks", std::ssize(attention.masks));
  call.Read("query", attention.query);
  call.Read("key", attention.key);
  call.Read("value", attention.value);
  attention.scale ? call.AddRealSetting(*attention.scale) : call.AddSetting(-1);
  call.AddRealSetting(attention.dropout ? attention.dropout->scale : 1);
  call.AddSetting(attention.dropout ? attention.dropout->threshold : 0);
  for (size_t i = 0; i < kMostScoreMasks; ++i) {
    const Attention::Mask mask = i < attention.masks.size() ? attention.masks[i] : Attention::Mask{0};
    Require(IsStorable(mask.tensor.dtype()) && !IsInteger(mask.tensor.dtype()),
            "an element type that kernels lack");
    if (mask.tensor.value)
      call.Read(fmt::format("mask{}", i + 1), Broadcast(mask.tensor, ShapeOfScores(attention)));
    call.AddSetting(mask.replaces_where ? 1 : 0);
    call.AddRealSetting(mask.replacement);
  }
  if (attention.dropout) call.Read("seed", attention.dropout->seed);
  return call;
}

}  // namespace

std::vector<Expr> Attend(const Attention& attention) {
  TiledCall call = StartCall(Prim::kAttention, attention);
  std::vector<Expr> results = {
      call.Write("result", attention.query.dtype(), ShapeOfResult(attention), ByPosition()),
      call.Write("log_sums", DType::kF32, WithLast(attention.query.shape(), 1), ByPosition())};
  std::move(call).Emit(OperationsIn(attention, 2));
  return results;
}

std::vector<Expr> AttendBackward(const Attention& attention, const Expr& gradient,
                                 const std::optional<WantedMaskGradient>& wanted) {
  TiledCall call = StartCall(Prim::kAttentionBackward, attention);
  const DType dtype = attention.query.dtype();
  Require(gradient.dtype() == dtype && ProvablyEqual(gradient.shape(), ShapeOfResult(attention)));
  call.Read("gradient", gradient);
  std::vector<Expr> results = {call.Write("query_gradient", dtype, attention.query.shape(), ByPosition()),
                               call.Write("key_gradient", dtype, attention.key.shape(), ByPosition()),
                               call.Write("value_gradient", dtype, attention.value.shape(), ByPosition())};
  if (wanted) {
    Dims shape = ShapeOfScores(attention);
    if (wanted->sums_batches) shape[0] = 1;
    results.push_back(call.Write("mask_gradient", DType::kF32, shape));
  }
  call.SetFlag("learnt_mask", wanted ? static_cast<int64_t>(wanted->masks) : -1);
  std::move(call).Emit(OperationsIn(attention, 5));
  return results;
}

}  // namespace graphkiln::kernels
