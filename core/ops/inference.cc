#include "core/ops/inference.h"

#include <algorithm>

namespace graphkiln::ops {
namespace {

std::optional<Dim> BroadcastDim(const Dim& a, const Dim& b) {
  if (a.Is(1)) return b;
  if (b.Is(1)) return a;
  if (a.constant() || b.constant()) return Unify(a, b);
  return Dim::Broadcast(a, b);
}

}  // namespace

StatusOr<size_t> Axis(int64_t axis, size_t rank) {
  const auto signed_rank = static_cast<int64_t>(rank);
  if (axis < -signed_rank || axis >= signed_rank)
    return Invalid("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + signed_rank : axis;
}

Status CheckAxis(const OpCall& call, int64_t fallback) {
  return call.shape(0) ? Axis(call.Int("axis", fallback), call.shape(0)->size()).status() : OkStatus();
}

Status RequireInt(const OpCall& call, std::string_view attribute) {
  if (FindAttribute<int64_t>(call.attributes(), attribute) != nullptr) return OkStatus();
  return Invalid("it needs the integer attribute \"{}\"", attribute);
}

StatusOr<std::vector<bool>> AxisMask(std::span<const int64_t> axes, size_t rank) {
  std::vector<bool> listed(rank);
  for (const int64_t axis : axes) {
    GK_ASSIGN_OR_RETURN(const size_t index, Axis(axis, rank));
    listed[index] = true;
  }
  return listed;
}

StatusOr<std::optional<Dims>> Broadcast(const std::optional<Dims>& a, const std::optional<Dims>& b) {
  if (!a || !b) return std::optional<Dims>();
  std::optional<Dims> result = a->size() >= b->size() ? a : b;
  for (size_t i = 1; i <= std::min(a->size(), b->size()); ++i) {
    const std::optional<Dim> dim = BroadcastDim((*a)[a->size() - i], (*b)[b->size() - i]);
    if (!dim) return Invalid("the shapes {} and {} do not broadcast", ToString(*a), ToString(*b));
    (*result)[result->size() - i] = *dim;
  }
  return result;
}

StatusOr<std::optional<Dims>> BroadcastInputs(const OpCall& call) {
  std::optional<Dims> shape = call.shape(0);
  for (size_t i = 1; i < call.input_count(); ++i) {
    GK_ASSIGN_OR_RETURN(shape, Broadcast(shape, call.shape(i)));
  }
  return shape;
}

StatusOr<DType> CommonDType(const OpCall& call, size_t first) {
  DType common = DType::kUnknown;
  for (size_t i = first; i < call.input_count(); ++i) {
    const DType dtype = call.type(i).dtype;
    if (common == DType::kUnknown) common = dtype;
    if (dtype != DType::kUnknown && dtype != common) {
      return Invalid("its inputs mix the element types {} and {}", ToString(common), ToString(dtype));
    }
  }
  return common;
}

std::optional<Dims> SpreadElements(const OpCall& call, size_t input) {
  const std::optional<size_t> count = call.result().tracked_count();
  std::optional<Dims> elements = count ? call.Elements(input) : std::nullopt;
  if (elements && elements->size() == 1) return Dims(*count, elements->front());
  return elements && elements->size() == count ? elements : std::nullopt;
}

std::optional<Dims> CombineElements(const OpCall& call, Dim (*combine)(const Dim&, const Dim&)) {
  std::optional<Dims> combined = SpreadElements(call, 0);
  for (size_t input = 1; combined && input < call.input_count(); ++input) {
    const std::optional<Dims> other = SpreadElements(call, input);
    if (!other) return std::nullopt;
    std::ranges::transform(*combined, *other, combined->begin(), combine);
  }
  return combined;
}

DType DTypeAttribute(const OpCall& call, std::string_view name, DType fallback) {
  const DType stated = DTypeFromOnnx(call.Int(name, 0));
  return stated == DType::kUnknown ? fallback : stated;
}

Dim IntAttribute(const OpCall& call, std::string_view name) {
  const auto* number = FindAttribute<int64_t>(call.attributes(), name);
  return number != nullptr ? *number : Dim();
}

Status InferLikeInput(OpCall& call) {
  call.result() = {call.type(0).dtype, call.shape(0)};
  return OkStatus();
}

Status InferRankOfInput(OpCall& call) {
  if (call.shape(0)) call.result().shape = Dims(call.shape(0)->size());
  return InferDTypeOfInput(call);
}

Status InferDTypeOfInput(OpCall& call) {
  call.result().dtype = call.type(0).dtype;
  return OkStatus();
}

Status InferBroadcast(OpCall& call) {
  GK_ASSIGN_OR_RETURN(call.result().dtype, CommonDType(call));
  GK_ASSIGN_OR_RETURN(call.result().shape, BroadcastInputs(call));
  return OkStatus();
}

bool Absorbs(const std::optional<Dims>& shape, const std::optional<Dims>& other) {
  if (!other || other->empty()) return other.has_value();
  return shape && other->size() <= shape->size() &&
         std::equal(other->rbegin(), other->rend(), shape->rbegin(), [](const Dim& theirs, const Dim& ours) {
           return theirs.Is(1) || ProvablyEqual(theirs, ours);
         });
}

}  // namespace graphkiln::ops
