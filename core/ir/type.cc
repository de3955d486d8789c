#include "core/ir/type.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace graphkiln {
namespace {

std::string Join(std::span<const Dim> dims) {
  std::string text;
  for (const Dim& dim : dims) text += (text.empty() ? "" : ",") + dim.ToString();
  return text;
}

bool UnifyInto(std::optional<Dims>& dims, const std::optional<Dims>& other) {
  if (!dims || !other) {
    if (other) dims = other;
    return true;
  }
  if (dims->size() != other->size()) return false;
  for (size_t i = 0; i < dims->size(); ++i) {
    const std::optional<Dim> both = Unify((*dims)[i], (*other)[i]);
    if (!both) return false;
    (*dims)[i] = *both;
  }
  return true;
}

}  // namespace

Dim Type::dim(int64_t axis) const {
  const int64_t count = shape ? std::ssize(*shape) : 0;
  return axis < -count || axis >= count ? Dim() : (*shape)[axis < 0 ? axis + count : axis];
}

std::optional<int64_t> Type::byte_size() const {
  if (!shape || BitWidth(dtype) == 0) return std::nullopt;
  return (Product(*shape) * BitWidth(dtype) + 7).FloorDiv(8).constant();
}

std::optional<size_t> Type::tracked_count() const {
  if ((dtype != DType::kI64 && dtype != DType::kI32 && dtype != DType::kBool) || !shape ||
      !std::ranges::all_of(*shape, [](const Dim& dim) { return dim.constant().has_value(); }))
    return std::nullopt;
  const std::optional<int64_t> count = Product(*shape).constant();
  if (!count || *count < 0 || std::cmp_greater(*count, kMaxRank)) return std::nullopt;
  return *count;
}

std::string ToString(std::span<const Dim> shape) { return '[' + Join(shape) + ']'; }

std::string ToString(const Type& type) {
  std::string text = ToString(type.dtype);
  if (type.shape) text += ToString(*type.shape);
  if (type.elements) text += '{' + Join(*type.elements) + '}';
  if (type.strides) text += " strides" + ToString(*type.strides);
  if (!type.device.empty()) text += " device(" + type.device + ')';
  return text;
}

Type WithoutLocals(Type type) {
  for (std::optional<Dims>* dims : {&type.shape, &type.elements, &type.strides}) {
    if (*dims) std::ranges::replace_if(**dims, &Dim::has_local, Dim());
  }
  if (type.elements && std::ranges::none_of(*type.elements, &Dim::known)) type.elements.reset();
  return type;
}

Type AsDeclared(Type type) {
  if (type.shape) std::ranges::transform(*type.shape, type.shape->begin(), &Dim::AsDeclared);
  return type;
}

bool HaveSameLayout(const Type& a, const Type& b) {
  if (a.device != b.device) return false;
  return a.strides && b.strides ? ProvablyEqual(*a.strides, *b.strides) : !a.strides && !b.strides;
}

bool ProvablyAlike(const Type& a, const Type& b) {
  return a.dtype != DType::kUnknown && a.dtype == b.dtype && a.shape && b.shape &&
         ProvablyEqual(*a.shape, *b.shape) && HaveSameLayout(a, b);
}

std::optional<std::string> FindFault(const Type& type) {
  if (type.rank() > kMaxRank)
    return fmt::format("rank {} is over the limit of {}", type.shape->size(), kMaxRank);
  if (type.shape &&
      std::ranges::any_of(*type.shape, [](const Dim& dim) { return dim.constant().value_or(0) < 0; })) {
    return fmt::format("{} has a negative dimension", ToString(type));
  }
  if (type.elements && type.elements->size() != type.tracked_count()) {
    return fmt::format("the elements of {} do not fit its shape", ToString(type));
  }
  if (type.strides && type.strides->size() != type.rank())
    return fmt::format("the strides of {} do not fit its shape", ToString(type));
  return std::nullopt;
}

std::optional<Type> Unify(const Type& a, const Type& b) {
  Type both = a;
  if (both.dtype == DType::kUnknown) both.dtype = b.dtype;
  if (b.dtype != DType::kUnknown && b.dtype != both.dtype) return std::nullopt;
  if (both.device.empty()) both.device = b.device;
  if (!UnifyInto(both.shape, b.shape) || !UnifyInto(both.elements, b.elements) ||
      !UnifyInto(both.strides, b.strides))
    return std::nullopt;
  return both;
}

Type EitherOf(const Type& a, const Type& b) {
  Type either;
  if (a.dtype == b.dtype) either.dtype = a.dtype;
  if (a.shape && a.rank() == b.rank()) {
    either.shape = a.shape;
    for (size_t i = 0; i < a.shape->size(); ++i) {
      if ((*a.shape)[i] != (*b.shape)[i]) (*either.shape)[i] = Dim();
    }
  }
  return either;
}

}  // namespace graphkiln
