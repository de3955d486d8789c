#include "core/kernels/targets/row_schedule.h"

#include <algorithm>
#include <climits>

namespace graphkiln::kernels::rows {
namespace {

std::vector<Accumulator::Kind> AccumulatorsOf(Prim reduction) {
  using enum Accumulator::Kind;
  if (IsSpread(reduction)) return {kSum, kSumOfSquares};
  if (reduction == Prim::kMax) return {kMax};
  return {reduction == Prim::kMin ? kMin : kSum};
}

class Scheduler {
 public:
  explicit Scheduler(const LoopNest& nest) : nest_(nest) {}

  Schedule Run(Spills spills) && {
    for (size_t position = 0; position < nest_.instructions.size(); ++position) AddStep(position);
    int last_loop = 0;  // The last pass that loops over the row.
    int last_pass = 0;
    for (const Step& step : steps_) {
      last_pass = std::max(last_pass, step.pass);
      if (step.varies_in_row) last_loop = std::max(last_loop, step.pass);
    }
    ReloadStoredValues(last_loop);
    if (spills == Spills::kOneCostlyValue) SpillCostlyValue(last_loop);
    std::vector<RowPass> passes;
    for (int pass = 0; pass <= last_pass; ++pass) passes.push_back(PlanPass(pass));
    return {std::move(steps_), std::move(accumulators_), std::move(passes)};
  }

 private:
  const Instruction& InstructionOf(const Step& step) const { return nest_.instructions[step.instruction]; }

  void AddStep(size_t position) {
    const Instruction& instruction = nest_.instructions[position];
    Step step{.instruction = position, .operands = instruction.operands};
    for (const size_t operand : instruction.operands) {
      step.pass = std::max(step.pass, steps_[operand].pass);
      step.varies_in_row |= steps_[operand].varies_in_row;
      step.is_column |= steps_[operand].is_column;
    }
    if (const AffineIndex* index = instruction.index()) {
      const auto inner = std::span(index->strides).subspan(nest_.FirstLoop(LoopRole::kInner));
      const bool follows_operands = step.varies_in_row && instruction.prim != Prim::kStore;
      step.varies_in_row =
          follows_operands || std::ranges::any_of(inner, [](Size stride) { return !stride.Is(0); });
    }
    if (instruction.Has<ReductionDomain>()) Accumulate(step);
    steps_.push_back(std::move(step));
  }

  void Accumulate(Step& step) {
    step.is_column = InstructionOf(step).ReducesAlong(LoopRole::kOuter);
    for (const Accumulator::Kind kind : AccumulatorsOf(InstructionOf(step).prim)) {
      const Accumulator wanted{kind, step.operands[0], step.is_column};
      step.accumulators.push_back(std::ranges::find(accumulators_, wanted) - accumulators_.begin());
      if (step.accumulators.back() == accumulators_.size()) accumulators_.push_back(wanted);
    }
    step.operands.clear();
    step.varies_in_row = false;
    ++step.pass;
  }

  // Only such memory is cheap to load from again.
  bool StoresContiguousRow(const Step& step) const {
    const Instruction& instruction = InstructionOf(step);
    return instruction.prim == Prim::kStore && !step.is_column && instruction.index()->strides.back().Is(1);
  }

  void ReloadStoredValues(int last_loop) {
    for (const Step& store : steps_) {
      if (!StoresContiguousRow(store) || store.pass >= last_loop) continue;
      if (Step& value = steps_[store.operands[0]]; value.varies_in_row) value.kept_by = store.instruction;
    }
  }

  // A costly value that the last loop needs again, such as a softmax's exp, waits in the memory of one of
  // that loop's results.
  void SpillCostlyValue(int last_loop) {
    std::optional<size_t> spare;
    std::vector<bool> is_read_last(steps_.size());
    for (const Step& step : steps_) {
      if (step.pass != last_loop) continue;
      for (const size_t operand : step.operands) is_read_last[operand] = true;
      if (StoresContiguousRow(step) && InstructionOf(step).dtype == DType::kF32) spare = step.instruction;
    }
    const auto costly = std::ranges::find_if(steps_, [&](const Step& step) {
      return !step.kept_by && step.varies_in_row && step.pass < last_loop && is_read_last[step.instruction] &&
             InfoOf(InstructionOf(step).prim).work >= InfoOf(Prim::kExp).work;
    });
    if (!spare || costly == steps_.end()) return;
    costly->kept_by = spare;
    steps_.push_back({.instruction = *spare,
                      .operands = {costly->instruction},
                      .pass = costly->pass,
                      .varies_in_row = true});
  }

  // A pass stores and accumulates all that is ready by then.
  RowPass PlanPass(int pass) const {
    RowPass plan;
    std::vector<bool> is_needed(steps_.size());
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (step.pass != pass || step.is_column) continue;
      if (!step.varies_in_row) plan.invariant_steps.push_back(i);
      is_needed[i] = InstructionOf(step).prim == Prim::kStore;
    }
    for (size_t a = 0; a < accumulators_.size(); ++a) {
      if (steps_[accumulators_[a].operand].pass != pass) continue;
      plan.accumulators.push_back(a);
      is_needed[accumulators_[a].operand] = true;
    }
    plan.loop_steps = LoopStepsFor(std::move(is_needed), pass);
    return plan;
  }

  // The needed steps and all that they read, as far as those vary along the row.
  std::vector<size_t> LoopStepsFor(std::vector<bool> is_needed, int pass) const {
    std::vector<size_t> needed;
    for (size_t i = steps_.size(); i-- > 0;) {
      if (!is_needed[i] || !steps_[i].varies_in_row) continue;
      needed.push_back(i);
      if (steps_[i].IsReloadedIn(pass)) continue;
      for (const size_t operand : steps_[i].operands) is_needed[operand] = true;
    }
    std::ranges::reverse(needed);
    // Reloads come first, since this pass may store a result in their place.
    std::ranges::stable_partition(needed, [&](size_t i) { return steps_[i].IsReloadedIn(pass); });
    return needed;
  }

  const LoopNest& nest_;
  std::vector<Step> steps_;
  std::vector<Accumulator> accumulators_;
};

}  // namespace

size_t Schedule::ColumnAccumulators() const {
  return std::ranges::count(accumulators, true, &Accumulator::is_column);
}

Schedule MakeSchedule(const LoopNest& nest, Spills spills) { return Scheduler(nest).Run(spills); }

std::vector<int> PassesByBuffer(const LoopNest& nest, const Schedule& schedule) {
  std::vector<int> passes;
  passes.reserve(nest.buffers.size());
  for (const NestBuffer& buffer : nest.buffers) passes.push_back(buffer.is_written ? INT_MAX : 0);
  for (const Step& step : schedule.steps) {
    const Instruction& store = nest.instructions[step.instruction];
    if (store.prim != Prim::kStore) continue;
    int& first = passes[store.Get<Address>()->buffer];
    first = std::min(first, step.pass);
  }
  for (int pass = 0; pass < std::ssize(schedule.passes); ++pass) {
    for (const size_t i : schedule.passes[pass].loop_steps) {
      const Instruction& load = nest.instructions[schedule.steps[i].instruction];
      if (load.prim == Prim::kLoad && !schedule.steps[i].IsReloadedIn(pass))
        passes[load.Get<Address>()->buffer] = pass;
    }
  }
  return passes;
}

}  // namespace graphkiln::kernels::rows
