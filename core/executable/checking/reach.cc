#include <algorithm>

#include "core/base/text.h"
#include "core/executable/checking/geometry.h"
#include "core/executable/checking/rules.h"

namespace graphkiln::executable {
namespace {

class ReachChecker {
 public:
  ReachChecker(const v1::Executable& executable, const Dims& dims) : e_(executable), dims_(dims) {}

  Status Check(const v1::View& view) const {
    return CheckWithin(view.source(), dims_[view.offset()] + LastOf(view.output()));
  }

  Status Check(const v1::Launch& launch) const {
    const v1::Kernel& kernel = geometry_.KernelOf(launch);
    const Dims loops = geometry_.OfIndices(launch, kernel.loops());
    for (int i = 0; i < kernel.operands_size(); ++i) {
      const v1::Kernel::Operand& operand = kernel.operands(i);
      const Dim last = geometry_.OfIndex(launch, operand.offset()) +
                       Travel(loops, geometry_.OfIndices(launch, operand.strides()));
      GK_RETURN_IF_ERROR(CheckWithin(
          i < launch.inputs_size() ? launch.inputs(i) : launch.outputs(i - launch.inputs_size()), last));
    }
    return OkStatus();
  }

 private:
  // From the first element to the last. Unknown if there is none, so that nothing is proved.
  static Dim Travel(const Dims& shape, const Dims& strides) {
    Dim travel = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      travel = shape[axis].Is(0) ? Dim() : travel + (shape[axis] - 1) * strides[axis];
    return travel;
  }

  Dim LastOf(uint32_t tensor) const { return Travel(geometry_.ShapeOf(tensor), geometry_.StridesOf(tensor)); }

  Status CheckWithin(uint32_t tensor, const Dim& last) const {
    if (!(last - LastOf(tensor)).IsAtLeast(1)) return OkStatus();
    return absl::OutOfRangeError("a step reaches past the end of " +
                                 Cite(ItemOf(e_.variables(), tensor).name()));
  }

  const v1::Executable& e_;
  const Dims& dims_;
  const Geometry geometry_{e_, dims_};
};

}  // namespace

Status CheckReach(const v1::Executable& executable, const Dims& dims) {
  const ReachChecker checker(executable, dims);
  for (const v1::Routine* routine : {&executable.load(), &executable.forward(), &executable.backward()}) {
    for (const v1::Step& step : routine->steps()) {
      if (step.has_view()) GK_RETURN_IF_ERROR(checker.Check(step.view()));
      if (step.has_launch()) GK_RETURN_IF_ERROR(checker.Check(step.launch()));
    }
  }
  return OkStatus();
}

}  // namespace graphkiln::executable
