#include "core/executable/checker.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/executable/checking/rules.h"
#include "core/executable/size_table.h"

namespace graphkiln::executable {
namespace {

// Plays the routines in the order in which a job runs them.
class RoutinePlayer {
 public:
  RoutinePlayer(const v1::Executable& executable, const Dims& dims)
      : e_(executable), dims_(dims), variables_(executable.variables_size()) {
    for (uint32_t id = 0; id < variables_.size(); ++id) {
      const bool is_constant = Declared(id).constant_case() != v1::Variable::CONSTANT_NOT_SET;
      variables_[id] = {
          .phase = is_constant ? Phase::kLive : Phase::kUnborn, .is_lasting = is_constant, .memory = id};
    }
    for (const v1::Size& size : e_.sizes()) {
      if (size.symbol().has_variable()) variables_[size.symbol().variable()].holds_symbol = true;
    }
  }

  Status PlayAll() {
    if (!e_.load().arguments().empty()) return Invalid("load: it takes arguments");
    GK_RETURN_IF_ERROR(At("load", Play(e_.load(), 0)));
    GK_RETURN_IF_ERROR(At("forward", Play(e_.forward(), 0)));
    if (std::cmp_greater(e_.result_count(), e_.forward().results_size()) ||
        std::cmp_greater(e_.saved_count(), e_.backward().arguments_size()))
      return Invalid("it counts more results or saved variables than it has");
    for (const auto* passed_on : {&e_.forward().arguments(), &e_.forward().results()}) {
      for (const uint32_t id : *passed_on) variables_[id].can_be_saved = true;
    }
    return At("backward", Play(e_.backward(), e_.saved_count()));
  }

 private:
  enum class Phase : uint8_t { kUnborn, kAllocated, kLive, kGone };

  struct Variable {
    Phase phase = Phase::kUnborn;
    bool is_lasting = false;  // A constant, or a result of the load routine.
    bool holds_symbol = false;
    bool can_be_saved = false;
    bool has_its_layout = false;
    bool is_untracked_view = false;
    bool is_view_by_op = false;
    bool is_updated = false;
    bool is_exposed = false;
    uint32_t memory = 0;      // The variable that stands for all that share it. Those below are of that one.
    bool is_private = false;  // This routine made it, and nothing else may hold it.
    bool is_overwritten = false;
    bool has_untracked_holder = false;
  };

  const v1::Variable& Declared(uint32_t id) const { return e_.variables(static_cast<int>(id)); }
  Variable& MemoryOf(uint32_t id) { return variables_[variables_[id].memory]; }
  Status Fault(uint32_t id, std::string_view what) const {
    return Invalid("{} {}", Cite(Declared(id).name()), what);
  }

  Status Play(const v1::Routine& routine, uint32_t saved) {
    GK_RETURN_IF_ERROR(Begin(routine, saved));
    for (int position = 0; position < routine.steps_size(); ++position) {
      if (const Status status = PlayStep(routine.steps(position)); !status.ok())
        return At(fmt::format("step {}", position), status);
    }
    for (const uint32_t result : routine.results()) GK_RETURN_IF_ERROR(Expose(result));
    for (const uint32_t updated : routine.updated()) variables_[updated].phase = Phase::kGone;
    for (const uint32_t result : routine.results()) {
      if (!variables_[result].is_lasting && &routine != &e_.load()) variables_[result].phase = Phase::kGone;
      variables_[result].is_lasting |= &routine == &e_.load();
    }
    for (uint32_t id = 0; id < variables_.size(); ++id) {
      Variable& variable = variables_[id];
      if (variable.is_lasting || variable.phase == Phase::kUnborn) continue;
      if (std::exchange(variable.phase, Phase::kGone) != Phase::kGone && !variable.holds_symbol)
        return Fault(id, "is never freed");
    }
    return OkStatus();
  }

  // Nothing is known of what comes in: a hook may have changed a saved tensor's layout.
  Status Begin(const v1::Routine& routine, uint32_t saved) {
    for (uint32_t id = 0; id < variables_.size(); ++id) {
      Variable& variable = variables_[id];
      variable = {.phase = variable.phase,
                  .is_lasting = variable.is_lasting,
                  .holds_symbol = variable.holds_symbol,
                  .can_be_saved = variable.can_be_saved,
                  .memory = id};
    }
    at_hand_.assign(dims_.size(), false);
    for (uint32_t position = 0; std::cmp_less(position, routine.arguments_size()); ++position) {
      const uint32_t id = routine.arguments(static_cast<int>(position));
      if (position < saved) {
        if (!std::exchange(variables_[id].can_be_saved, false))
          return Fault(id, "is saved, but the forward routine does not give it");
        variables_[id].phase = Phase::kUnborn;
      }
      GK_RETURN_IF_ERROR(Give(id));
    }
    for (const uint32_t id : routine.updated()) {
      Variable& variable = variables_[id];
      if (variable.phase != Phase::kLive || variable.is_lasting || std::exchange(variable.is_updated, true))
        return Fault(id, "is updated, but is no argument or is listed twice");
    }
    return OkStatus();
  }

  Status Give(uint32_t id) {
    if (std::exchange(variables_[id].phase, Phase::kLive) != Phase::kUnborn)
      return Fault(id, "gets a second value");
    return OkStatus();
  }

  Status Read(uint32_t id) {
    if (variables_[id].phase != Phase::kLive) return Fault(id, "is read while it has no value");
    return MemoryOf(id).is_overwritten ? Fault(id, "is read after an output has reused its memory")
                                       : OkStatus();
  }

  Status ReadByLayout(uint32_t id) {
    GK_RETURN_IF_ERROR(Read(id));
    return variables_[id].has_its_layout ? OkStatus() : Fault(id, "may not have its layout");
  }

  Status Expose(uint32_t id) {
    GK_RETURN_IF_ERROR(Read(id));
    if (std::exchange(variables_[id].is_exposed, true)) return OkStatus();
    // What an op's view shows was exposed along with that op's input.
    if (variables_[id].is_view_by_op) return OkStatus();
    Variable& memory = MemoryOf(id);
    const bool is_first = std::exchange(memory.is_private, false);
    if (memory.has_untracked_holder || (variables_[id].is_untracked_view && !is_first))
      return Fault(id, "shares memory with a view that must be tracked");
    memory.has_untracked_holder = variables_[id].is_untracked_view;
    return OkStatus();
  }

  Status Compute(uint32_t wanted) {
    for (std::vector<uint32_t> pending = {wanted}; !pending.empty();) {
      const uint32_t position = pending.back();
      pending.pop_back();
      if (at_hand_[position]) continue;
      at_hand_[position] = true;
      const v1::Size& size = e_.sizes(static_cast<int>(position));
      pending.insert(pending.end(), size.operation().operands().begin(), size.operation().operands().end());
      const v1::Size::Symbol& symbol = size.symbol();
      if (symbol.has_definition()) {
        pending.push_back(symbol.definition());
      } else if (size.has_symbol() &&
                 (!symbol.has_variable() || variables_[symbol.variable()].phase != Phase::kLive)) {
        return Invalid("the symbol {} has no value", Cite(symbol.name()));
      }
    }
    return OkStatus();
  }

  Status LayOut(uint32_t id) {
    const v1::Layout& layout = e_.layouts(static_cast<int>(Declared(id).layout()));
    for (const auto* sizes : {&layout.shape(), &layout.strides()}) {
      for (const uint32_t size : *sizes) GK_RETURN_IF_ERROR(Compute(size));
    }
    variables_[id].has_its_layout = true;
    return OkStatus();
  }

  Status PlayStep(const v1::Step& step) {
    if (step.has_call()) return PlayCall(step.call());
    if (step.has_launch()) return PlayLaunch(step.launch());
    if (step.has_view()) return PlayView(step.view());
    if (step.has_conform()) {
      GK_RETURN_IF_ERROR(Read(step.conform()));
      if (variables_[step.conform()].is_updated && variables_[step.conform()].is_exposed)
        return Fault(step.conform(), "is updated, and is conformed after an op may have viewed it");
      return LayOut(step.conform());
    }
    if (step.has_allocate()) return Allocate(step.allocate());
    for (const uint32_t id : step.free().variables()) {
      Variable& variable = variables_[id];
      if (variable.is_lasting || variable.holds_symbol || variable.is_updated ||
          std::exchange(variable.phase, Phase::kGone) != Phase::kLive)
        return Fault(id, "is not this routine's to free");
    }
    return OkStatus();
  }

  Status Allocate(uint32_t id) {
    GK_RETURN_IF_ERROR(Give(id));
    variables_[id].phase = Phase::kAllocated;
    variables_[id].is_private = true;
    return LayOut(id);
  }

  static bool IsAtenView(const v1::Call& call) {
    return call.op().starts_with("aten::") && !call.has_effects() && !call.inputs().empty() &&
           call.memory() == v1::Call::MEMORY_UNKNOWN;
  }

  Status PlayCall(const v1::Call& call) {
    Status status;
    ForEachSize(call, [&](uint32_t size) { status.Update(Compute(size)); });
    for (const uint32_t input : call.inputs()) {
      status.Update(call.memory() == v1::Call::MEMORY_UNKNOWN ? Expose(input) : Read(input));
      if (call.memory() == v1::Call::MEMORY_AS_LAID_OUT) status.Update(ReadByLayout(input));
    }
    for (const uint32_t output : call.outputs()) {
      status.Update(Give(output));
      variables_[output].is_private = call.memory() >= v1::Call::MEMORY_OWN;
      if (call.memory() == v1::Call::MEMORY_AS_LAID_OUT) status.Update(LayOut(output));
      variables_[output].is_view_by_op = IsAtenView(call);
      if (IsAtenView(call)) variables_[output].memory = variables_[call.inputs(0)].memory;
    }
    return status;
  }

  Status PlayView(const v1::View& view) {
    GK_RETURN_IF_ERROR(ReadByLayout(view.source()));
    GK_RETURN_IF_ERROR(Compute(view.offset()));
    GK_RETURN_IF_ERROR(Give(view.output()));
    variables_[view.output()].memory = variables_[view.source()].memory;
    variables_[view.output()].is_untracked_view = !view.is_tracked();
    return LayOut(view.output());
  }

  Status PlayLaunch(const v1::Launch& launch) {
    for (const uint32_t input : launch.inputs()) GK_RETURN_IF_ERROR(ReadByLayout(input));
    for (const uint32_t number : launch.numbers()) GK_RETURN_IF_ERROR(Compute(number));
    for (const v1::Launch::Reuse& reuse : launch.reuses()) GK_RETURN_IF_ERROR(PlayReuse(launch, reuse));
    for (const v1::Launch::Update& update : launch.updates()) GK_RETURN_IF_ERROR(PlayUpdate(launch, update));
    for (const uint32_t output : launch.outputs()) {
      if (std::exchange(variables_[output].phase, Phase::kLive) != Phase::kAllocated)
        return Fault(output, "is written, but has no new memory");
    }
    return OkStatus();
  }

  Status PlayReuse(const v1::Launch& launch, const v1::Launch::Reuse& reuse) {
    const uint32_t donor = launch.inputs(static_cast<int>(reuse.input()));
    const auto shares_it = [&](uint32_t input) {
      return variables_[input].memory == variables_[donor].memory;
    };
    if (!std::exchange(variables_[donor].is_private, false))
      return Fault(donor, "is reused, but something else may hold it");
    if (std::ranges::count_if(launch.inputs(), shares_it) > 1)
      return Fault(donor, "is reused, but the kernel reads it in two ways");
    if (!OverwritesExactly(e_, dims_, launch, reuse))
      return Fault(donor, "is reused, but is not overwritten element by element");
    variables_[donor].is_overwritten = true;
    return Allocate(launch.outputs(static_cast<int>(reuse.output())));
  }

  Status PlayUpdate(const v1::Launch& launch, const v1::Launch::Update& update) {
    const uint32_t argument = update.argument();
    const uint32_t output = launch.outputs(static_cast<int>(update.output()));
    const auto views_it = [&](uint32_t input) {
      return input != argument && variables_[input].memory == argument;
    };
    if (!variables_[argument].is_updated) return Fault(argument, "is written, but is not listed as updated");
    GK_RETURN_IF_ERROR(ReadByLayout(argument));
    if (std::ranges::any_of(launch.inputs(), views_it) || !UpdatesExactly(e_, dims_, launch, update))
      return Fault(argument, "is updated, but not element by element");
    variables_[argument].is_overwritten = true;
    GK_RETURN_IF_ERROR(Allocate(output));
    variables_[output].is_private = false;
    return OkStatus();
  }

  const v1::Executable& e_;
  const Dims& dims_;
  std::vector<Variable> variables_;
  std::vector<bool> at_hand_;  // By size.
};

Status CheckAllRules(const v1::Executable& executable) {
  GK_RETURN_IF_ERROR(CheckPositions(executable));
  const Dims dims = AsDims(executable.sizes());
  GK_RETURN_IF_ERROR(RoutinePlayer(executable, dims).PlayAll());
  return CheckReach(executable, dims);
}

}  // namespace

Status Check(const v1::Executable& executable) {
  return At("the executable is wrong", CheckAllRules(executable));
}

}  // namespace graphkiln::executable
