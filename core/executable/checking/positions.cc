#include <algorithm>

#include "core/base/text.h"
#include "core/executable/checking/rules.h"
#include "core/executable/size_table.h"
#include "core/ir/dtype.h"

namespace graphkiln::executable {
namespace {

bool IsIn(uint32_t position, const auto& table) { return std::cmp_less(position, table.size()); }

bool AreIn(const auto& positions, const auto& table) {
  return std::ranges::all_of(positions, [&](uint32_t position) { return IsIn(position, table); });
}

void ForEachSizeIn(const v1::Argument& argument, const std::function<void(uint32_t)>& visit) {
  if (argument.has_size_number()) visit(argument.size_number());
  for (const v1::Argument& item : argument.list().items()) ForEachSizeIn(item, visit);
}

bool IsWellFormed(const v1::Kernel& kernel) {
  const auto is_sound = [&](const v1::Kernel::Index& index) {
    return index.has_constant() || (index.has_number() && index.number() < kernel.number_count());
  };
  const auto is_countable = [&](const v1::Kernel::Count& count) {
    return count.divisor() > 0 && std::ranges::all_of(count.factors(), [&](const auto& factor) {
             return is_sound(factor.size()) && factor.part() > 0;
           });
  };
  const v1::Kernel::Grid& grid = kernel.grid();
  if (kernel.has_grid() &&
      (grid.threads() == 0 || grid.most_calls() == 0 || !std::ranges::all_of(grid.stages(), is_countable) ||
       (grid.has_scratch_bytes() && !is_countable(grid.scratch_bytes()))))
    return false;
  return !kernel.binary().empty() && std::ranges::all_of(kernel.loops(), is_sound) &&
         std::ranges::all_of(kernel.operands(), [&](const v1::Kernel::Operand& operand) {
           return is_sound(operand.offset()) && operand.strides_size() == kernel.loops_size() &&
                  std::ranges::all_of(operand.strides(), is_sound);
         });
}

class PositionChecker {
 public:
  explicit PositionChecker(const v1::Executable& executable) : e_(executable) {}

  Status CheckTables() const {
    GK_RETURN_IF_ERROR(CheckSizes(e_.sizes()));
    for (const v1::Size& size : e_.sizes()) {
      if (size.symbol().has_variable() && !IsIn(size.symbol().variable(), e_.variables()))
        return Invalid("the symbol {} is in no variable", Cite(size.symbol().name()));
    }
    for (const v1::Layout& layout : e_.layouts()) {
      if (!ParseDType(layout.dtype()) || layout.shape_size() != layout.strides_size() ||
          !AreIn(layout.shape(), e_.sizes()) || !AreIn(layout.strides(), e_.sizes()))
        return Invalid("a layout has an unknown dtype or size, or strides that do not fit its shape");
    }
    for (const v1::Variable& variable : e_.variables()) {
      if (variable.has_layout() && !IsIn(variable.layout(), e_.layouts()))
        return Invalid("{} has a layout that is not there", Cite(variable.name()));
    }
    return std::ranges::all_of(e_.kernels(), IsWellFormed) ? OkStatus() : Invalid("a kernel is incomplete");
  }

  Status CheckRoutine(const v1::Routine& routine) const {
    if (!AreIn(routine.arguments(), e_.variables()) || !AreIn(routine.results(), e_.variables()))
      return Invalid("an argument or a result is no variable");
    if (!AreTensors(routine.updated())) return Invalid("an updated argument is no tensor");
    if (!routine.updated().empty() && (&routine != &e_.forward() || e_.has_backward()))
      return Invalid("it updates arguments, and is not a forward routine for inference");
    for (int position = 0; position < routine.steps_size(); ++position) {
      const v1::Step& step = routine.steps(position);
      if (!IsSound(step))
        return Invalid("step {} names something that is not there, or lacks a layout", position);
      if (step.has_launch() && !FitsKernel(step.launch()))
        return Invalid("step {} does not fit its kernel", position);
    }
    return OkStatus();
  }

 private:
  bool IsTensor(uint32_t variable) const {
    return IsIn(variable, e_.variables()) && e_.variables(static_cast<int>(variable)).has_layout();
  }
  bool AreTensors(const auto& variables) const {
    return std::ranges::all_of(variables, [&](uint32_t variable) { return IsTensor(variable); });
  }
  const std::string& DTypeOf(uint32_t tensor) const {
    return e_.layouts(static_cast<int>(e_.variables(static_cast<int>(tensor)).layout())).dtype();
  }

  bool IsSound(const v1::Step& step) const {
    const v1::View& view = step.view();
    const v1::Launch& launch = step.launch();
    switch (step.action_case()) {
      case v1::Step::kAllocate: return IsTensor(step.allocate());
      case v1::Step::kConform: return IsTensor(step.conform());
      case v1::Step::kFree: return AreIn(step.free().variables(), e_.variables());
      case v1::Step::kView:
        return IsTensor(view.source()) && IsTensor(view.output()) && IsIn(view.offset(), e_.sizes()) &&
               DTypeOf(view.source()) == DTypeOf(view.output());
      case v1::Step::kLaunch:
        return IsIn(launch.kernel(), e_.kernels()) && AreTensors(launch.inputs()) &&
               AreTensors(launch.outputs()) && AreIn(launch.numbers(), e_.sizes());
      case v1::Step::kCall: return IsSound(step.call());
      case v1::Step::ACTION_NOT_SET: break;
    }
    return false;
  }

  bool IsSound(const v1::Call& call) const {
    bool has_its_sizes = true;
    ForEachSize(call, [&](uint32_t size) { has_its_sizes &= IsIn(size, e_.sizes()); });
    return has_its_sizes && (!call.has_kernel() || IsIn(call.kernel(), e_.kernels())) &&
           v1::Call::Memory_IsValid(call.memory()) && AreIn(call.inputs(), e_.variables()) &&
           AreIn(call.outputs(), e_.variables()) && (call.unpacks() || call.outputs_size() == 1) &&
           (call.memory() != v1::Call::MEMORY_AS_LAID_OUT || AreTensors(call.outputs()));
  }

  bool FitsKernel(const v1::Launch& launch) const {
    const v1::Kernel& kernel = e_.kernels(static_cast<int>(launch.kernel()));
    const int inputs = launch.inputs_size();
    if (kernel.operands_size() != inputs + launch.outputs_size() ||
        std::cmp_not_equal(kernel.number_count(), launch.numbers_size()))
      return false;
    for (int i = 0; i < kernel.operands_size(); ++i) {
      const uint32_t tensor = i < inputs ? launch.inputs(i) : launch.outputs(i - inputs);
      if (kernel.operands(i).dtype() != DTypeOf(tensor) || kernel.operands(i).is_written() != (i >= inputs))
        return false;
    }
    const auto is_sound_reuse = [&](const v1::Launch::Reuse& reuse) {
      return IsIn(reuse.input(), launch.inputs()) && IsIn(reuse.output(), launch.outputs());
    };
    const auto is_sound_update = [&](const v1::Launch::Update& update) {
      return IsTensor(update.argument()) && IsIn(update.output(), launch.outputs());
    };
    return std::ranges::all_of(launch.reuses(), is_sound_reuse) &&
           std::ranges::all_of(launch.updates(), is_sound_update);
  }

  const v1::Executable& e_;
};

}  // namespace

void ForEachSize(const v1::Call& call, const std::function<void(uint32_t)>& visit) {
  for (const v1::Attribute& attribute : call.arguments()) ForEachSizeIn(attribute.argument(), visit);
}

Status CheckPositions(const v1::Executable& executable) {
  const PositionChecker checker(executable);
  GK_RETURN_IF_ERROR(checker.CheckTables());
  GK_RETURN_IF_ERROR(At("load", checker.CheckRoutine(executable.load())));
  GK_RETURN_IF_ERROR(At("forward", checker.CheckRoutine(executable.forward())));
  return At("backward", checker.CheckRoutine(executable.backward()));
}

}  // namespace graphkiln::executable
