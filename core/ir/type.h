// What is known about a value before the graph runs.
#pragma once

#include <optional>
#include <string>

#include "core/ir/dim.h"
#include "core/ir/dtype.h"

namespace graphkiln {

inline constexpr size_t kMaxRank = 64;

// Every part may be unknown. A value that is not a tensor, such as a sequence, has the wholly unknown type.
struct Type {
  DType dtype = DType::kUnknown;
  std::optional<Dims> shape;
  // The contents of a small tensor of i64, i32 or bool. This is how shapes flow through values.
  std::optional<Dims> elements;
  // In elements, where the caller states that the layout is not row-major. Registered ops ignore them.
  std::optional<Dims> strides;
  // Such as "cuda:0", where the number is the caller's own tag. Empty for the CPU.
  std::string device;

  std::optional<size_t> rank() const { return shape ? std::optional(shape->size()) : std::nullopt; }
  // Among PyTorch's ops such a value is a plain integer, and no tensor.
  bool is_number() const { return elements && rank() == 0; }
  // Unknown if there is no such axis. A negative one counts from the end.
  Dim dim(int64_t axis) const;
  std::optional<std::vector<int64_t>> static_shape() const {
    return shape ? AsConstants(*shape) : std::nullopt;
  }
  std::optional<int64_t> byte_size() const;

  // How many `elements` this type has room for, if it can have any.
  std::optional<size_t> tracked_count() const;

  friend bool operator==(const Type&, const Type&) = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Type& type) {
    hash = Hash::combine(std::move(hash), type.dtype, type.shape.has_value());
    if (type.shape) hash = Hash::combine(std::move(hash), *type.shape);
    if (type.strides) hash = Hash::combine(std::move(hash), *type.strides);
    return type.elements ? Hash::combine(std::move(hash), *type.elements) : std::move(hash);
  }
};

// "f32[batch,3]", "i64[2]{batch,3}", "f32[2,3] strides[1,2]", "f32" when the rank is unknown, "?" when all
// is.
std::string ToString(const Type& type);
std::string ToString(std::span<const Dim> shape);

// With unknowns in place of what has local symbols.
Type WithoutLocals(Type type);
// With its shape's symbols under the names that the model declares.
Type AsDeclared(Type type);

// They are on one device, and both are row-major or their strides are provably equal.
bool HaveSameLayout(const Type& a, const Type& b);
// Element type, shape and layout are all known, and equal.
bool ProvablyAlike(const Type& a, const Type& b);

// What is wrong with a type that no value could have, or nothing.
std::optional<std::string> FindFault(const Type& type);

// Both describe one value: keeps the more exact part of each. Nothing if they cannot both be true.
std::optional<Type> Unify(const Type& a, const Type& b);

// What holds for a value that has one of the two types.
Type EitherOf(const Type& a, const Type& b);

}  // namespace graphkiln
