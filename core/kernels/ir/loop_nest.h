// A kernel as every target sees it: one nest of loops around a list of typed instructions.
//
// The inner loops cover a row, the outer loops count rows, and the batch loops count groups of rows. An
// instruction stands for its value at every point of the nest. In what order those are computed, and how
// often, is for a target's schedule to decide.
#pragma once

#include <variant>
#include <vector>

#include "core/kernels/ir/primitives.h"

namespace graphkiln::kernels {

// A count of elements. Any but 0 and 1 is a parameter, which the kernel gets at each call. So one kernel
// serves every layer and shape that has the same arithmetic.
struct Size {
  static Size Constant(int64_t number) { return {.value = number}; }
  static Size Parameter(size_t position) {
    return {.is_parameter = true, .value = static_cast<int64_t>(position)};
  }

  bool Is(int64_t constant) const { return !is_parameter && value == constant; }

  bool is_parameter = false;
  int64_t value = 0;  // The constant, or the parameter's position.
};

// In the order in which loops nest.
enum class LoopRole : uint8_t { kBatch, kOuter, kInner };

struct NestLoop {
  Size size;
  LoopRole role = LoopRole::kInner;
};

// The offset, plus each loop's index times its stride.
struct AffineIndex {
  Size offset;
  std::vector<Size> strides;  // By loop.
};

struct NestBuffer {
  DType dtype = DType::kF32;
  bool is_written = false;
};

// An axis of a buffer along which a computed index moves. Nothing is read unless that is from 0 and below
// the size.
struct IndexedAxis {
  Size size;
  Size stride;
};

// The element that a load, a gather or a store touches.
struct Address {
  size_t buffer = 0;
  AffineIndex index;
  std::vector<IndexedAxis> indexed;  // Of a gather, whose first operands are their indices.
};

// Along the inner loops it gives a result for each row, which later instructions may read. Along the outer
// loops it gives one for each column, which is complete only at the end and so can only be stored.
struct ReductionDomain {
  LoopRole along = LoopRole::kInner;
};

struct Instruction {
  template <typename T>
  bool Has() const {
    return std::holds_alternative<T>(immediate);
  }
  // Null unless the immediate is of that kind.
  template <typename T>
  const T* Get() const {
    return std::get_if<T>(&immediate);
  }
  // Of an address or a position. Null for any other.
  const AffineIndex* index() const;
  bool ReducesAlong(LoopRole role) const {
    return Has<ReductionDomain>() && Get<ReductionDomain>()->along == role;
  }

  Prim prim = Prim::kNone;
  DType dtype = DType::kF32;     // Of its value, or of what it stores.
  std::vector<size_t> operands;  // The positions of earlier instructions.
  // A scalar has a number of its kind, a size a Size, a position an index, a load, a gather or a store an
  // Address, and a reduction its domain. An elementwise op has nothing.
  std::variant<std::monostate, double, int64_t, Size, AffineIndex, Address, ReductionDomain> immediate;
};

struct LoopNest {
  // The position of the first loop that has this role or lies inside those that have.
  size_t FirstLoop(LoopRole role) const;
  // That of the buffer's one address.
  const AffineIndex& IndexInto(size_t buffer) const;

  size_t parameter_count = 0;
  std::vector<NestBuffer> buffers;  // The inputs, and then the outputs.
  std::vector<NestLoop> loops;  // From the outermost. Neighbouring elements are best reached along the last.
  std::vector<Instruction> instructions;
};

}  // namespace graphkiln::kernels
