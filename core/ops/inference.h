// Steps that the inference of many ops shares.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/ir/op_call.h"

namespace graphkiln::ops {

// A negative axis counts from the end.
StatusOr<size_t> Axis(int64_t axis, size_t rank);
// Checks the attribute "axis" against the first input's rank, where that is known.
Status CheckAxis(const OpCall& call, int64_t fallback);
Status RequireInt(const OpCall& call, std::string_view attribute);
// For each axis of that rank, whether it is listed.
StatusOr<std::vector<bool>> AxisMask(std::span<const int64_t> axes, size_t rank);

// NumPy's rule. Nothing if either rank is unknown.
StatusOr<std::optional<Dims>> Broadcast(const std::optional<Dims>& a, const std::optional<Dims>& b);
StatusOr<std::optional<Dims>> BroadcastInputs(const OpCall& call);

// The element type that the inputs from `first` on must share.
StatusOr<DType> CommonDType(const OpCall& call, size_t first = 0);

// A short input's elements, one for each element of the result.
std::optional<Dims> SpreadElements(const OpCall& call, size_t input);
// Applies `combine` to those of all inputs, from left to right.
std::optional<Dims> CombineElements(const OpCall& call, Dim (*combine)(const Dim&, const Dim&));

DType DTypeAttribute(const OpCall& call, std::string_view name, DType fallback);
// Unknown if it is absent.
Dim IntAttribute(const OpCall& call, std::string_view name);

// The result has the first input's element type and shape; its element type and rank; its element type.
Status InferLikeInput(OpCall& call);
Status InferRankOfInput(OpCall& call);
Status InferDTypeOfInput(OpCall& call);

// Inputs of one element type, broadcast against each other.
Status InferBroadcast(OpCall& call);

// Whether broadcasting against `other` is sure to leave `shape` as it is.
bool Absorbs(const std::optional<Dims>& shape, const std::optional<Dims>& other);

}  // namespace graphkiln::ops
