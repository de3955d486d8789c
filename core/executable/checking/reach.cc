#include <algorithm>

#include "core/base/text.h"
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
    const auto of_index = [&](const v1::Kernel::Index& index) {
      return index.has_constant() ? Dim(index.constant())
                                  : dims_[launch.numbers(static_cast<int>(index.number()))];
    };
    const v1::Kernel& kernel = e_.kernels(static_cast<int>(launch.kernel()));
    for (int i = 0; i < kernel.operands_size(); ++i) {
      const v1::Kernel::Operand& operand = kernel.operands(i);
      Dim last = of_index(operand.offset());
      for (int loop = 0; loop < kernel.loops_size(); ++loop)
        last = last + Travel(of_index(kernel.loops(loop)), of_index(operand.strides(loop)));
      GK_RETURN_IF_ERROR(CheckWithin(
          i < launch.inputs_size() ? launch.inputs(i) : launch.outputs(i - launch.inputs_size()), last));
    }
    return OkStatus();
  }

 private:
  // From the first element along an axis to the last. Unknown if there is none, so that nothing is proved.
  static Dim Travel(const Dim& size, const Dim& stride) { return size.Is(0) ? Dim() : (size - 1) * stride; }

  Dim LastOf(uint32_t tensor) const {
    const v1::Layout& layout = e_.layouts(static_cast<int>(e_.variables(static_cast<int>(tensor)).layout()));
    Dim last = 0;
    for (int axis = 0; axis < layout.shape_size(); ++axis)
      last = last + Travel(dims_[layout.shape(axis)], dims_[layout.strides(axis)]);
    return last;
  }

  Status CheckWithin(uint32_t tensor, const Dim& last) const {
    if (!(last - LastOf(tensor)).IsAtLeast(1)) return OkStatus();
    return absl::OutOfRangeError("a step reaches past the end of " +
                                 Cite(e_.variables(static_cast<int>(tensor)).name()));
  }

  const v1::Executable& e_;
  const Dims& dims_;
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
