#include "core/executable/lifetimes.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace graphkiln::executable {
namespace {

std::vector<uint32_t> VariablesOf(const v1::Step& step) {
  if (step.has_conform()) return {step.conform()};
  if (step.has_view()) return {step.view().source(), step.view().output()};
  std::vector<uint32_t> all;
  for (const auto* some :
       {&step.call().inputs(), &step.call().outputs(), &step.launch().inputs(), &step.launch().outputs()})
    all.insert(all.end(), some->begin(), some->end());
  return all;
}

class LifetimePlanner {
 public:
  // `lasting` says which variables no run may free.
  LifetimePlanner(v1::Routine& routine, std::vector<bool> lasting)
      : routine_(routine), lasting_(std::move(lasting)), lives_(lasting_.size()) {
    for (uint32_t variable = 0; variable < lives_.size(); ++variable) lives_[variable].root = variable;
    for (const uint32_t argument : routine.arguments()) lives_[argument].last_step = kAtStart;
    for (const uint32_t result : routine.results()) lasting_[result] = true;
    for (const uint32_t updated : routine.updated()) lasting_[updated] = true;
    for (int position = 0; position < routine.steps_size(); ++position)
      Note(routine.steps(position), position);
    for (const uint32_t result : routine.results()) Expose(result);
    for (v1::Step& step : *routine.mutable_steps()) {
      if (!step.has_view()) continue;
      const Life& root = RootOf(step.view().output());
      step.mutable_view()->set_is_tracked(lives_[step.view().output()].is_exposed &&
                                          (!root.is_owned || root.exposures > 1));
    }
  }

  void Rewrite() {
    std::map<int, v1::Free> frees;
    for (uint32_t variable = 0; variable < lives_.size(); ++variable) {
      if (!lasting_[variable] && lives_[variable].last_step != kNever)
        frees[lives_[variable].last_step].add_variables(variable);
    }
    const auto free_after = [&](int position) {
      if (frees.contains(position)) *routine_.add_steps()->mutable_free() = std::move(frees[position]);
    };
    google::protobuf::RepeatedPtrField<v1::Step> steps;
    steps.Swap(routine_.mutable_steps());
    free_after(kAtStart);
    for (int position = 0; position < steps.size(); ++position) {
      if (steps[position].has_launch()) ProvideOutputs(steps[position], position);
      *routine_.add_steps() = std::move(steps[position]);
      free_after(position);
    }
  }

 private:
  static constexpr int kAtStart = -1;
  static constexpr int kNever = -2;

  struct Life {
    uint32_t root = 0;  // Itself, or what it is a view of.
    int last_step = kNever;
    bool is_exposed = false;  // Something else may hold it.
    // Of a root, for itself and its views.
    int busy_until = kNever;
    int exposures = 0;
    bool is_owned = false;  // This routine made its memory.
  };

  Life& RootOf(uint32_t variable) { return lives_[lives_[variable].root]; }

  void Expose(uint32_t variable) {
    if (!std::exchange(lives_[variable].is_exposed, true)) ++RootOf(variable).exposures;
  }

  void Note(const v1::Step& step, int position) {
    if (step.has_view()) lives_[step.view().output()].root = lives_[step.view().source()].root;
    for (const uint32_t variable : VariablesOf(step))
      lives_[variable].last_step = RootOf(variable).busy_until = position;
    for (const uint32_t output : step.launch().outputs()) lives_[output].is_owned = true;
    for (const v1::Launch::Update& update : step.launch().updates())
      lives_[step.launch().outputs(static_cast<int>(update.output()))].is_owned = false;
    for (const uint32_t output : step.call().outputs())
      lives_[output].is_owned = step.call().memory() >= v1::Call::MEMORY_OWN;
    if (step.call().memory() != v1::Call::MEMORY_UNKNOWN) return;
    for (const uint32_t input : step.call().inputs()) Expose(input);
  }

  void ProvideOutputs(v1::Step& step, int position) {
    v1::Launch& launch = *step.mutable_launch();
    std::vector<bool> is_provided(launch.outputs_size());
    for (const v1::Launch::Update& update : launch.updates()) is_provided[update.output()] = true;
    google::protobuf::RepeatedPtrField<v1::Launch::Reuse> allowed;
    allowed.Swap(launch.mutable_reuses());
    for (const v1::Launch::Reuse& reuse : allowed) {
      const uint32_t input = launch.inputs(static_cast<int>(reuse.input()));
      const auto shares_it = [&](uint32_t other) { return lives_[other].root == input; };
      Life& donor = lives_[input];
      if (is_provided[reuse.output()] || !donor.is_owned || donor.exposures > 0 ||
          donor.busy_until != position || std::ranges::count_if(launch.inputs(), shares_it) > 1)
        continue;
      donor.is_owned = false;
      is_provided[reuse.output()] = true;
      *launch.add_reuses() = reuse;
    }
    for (int output = 0; output < launch.outputs_size(); ++output) {
      if (is_provided[output]) continue;
      v1::Step& allocation = *routine_.add_steps();
      allocation.set_allocate(launch.outputs(output));
      allocation.set_origin(step.origin());
      allocation.set_source(step.source());
    }
  }

  v1::Routine& routine_;
  std::vector<bool> lasting_;
  std::vector<Life> lives_;
};

}  // namespace

void PlanLifetimes(v1::Executable& executable) {
  std::vector<bool> lasting;
  for (const v1::Variable& variable : executable.variables())
    lasting.push_back(variable.constant_case() != v1::Variable::CONSTANT_NOT_SET);
  for (const uint32_t loaded : executable.load().results()) lasting[loaded] = true;
  for (const v1::Size& size : executable.sizes()) {
    if (size.symbol().has_variable()) lasting[size.symbol().variable()] = true;
  }
  LifetimePlanner(*executable.mutable_load(), lasting).Rewrite();
  LifetimePlanner(*executable.mutable_forward(), lasting).Rewrite();
  if (executable.has_backward()) LifetimePlanner(*executable.mutable_backward(), lasting).Rewrite();
}

}  // namespace graphkiln::executable
