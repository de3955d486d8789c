// A forward and a backward pass in one workload: what could be recomputed, and what a choice would bring.
#pragma once

#include "core/plan/effort.h"
#include "core/plan/recomputation/footprint.h"
#include "core/plan/recomputation/repeat.h"

namespace graphkiln::planning {

// By forward task: whether it runs again if the backward pass needs its outputs. Any choice is valid.
using Choice = std::vector<bool>;

struct Outcome : Footprint {
  Choice choice;  // Without the tasks that were not needed after all, unless some are deferrable.
  Choice deferrable;
  std::vector<uint32_t> order;
  int64_t cost = 0;  // Of the tasks that run again, and of the snapshots that are saved.
};

class JointGraph {
 public:
  // The workload has a backward pass, and open halves. It outlives this.
  JointGraph(const Graph& graph, const Workload& workload);

  // Pure, and apart from all memory that is written or returned.
  bool CanRepeat(uint32_t task) const { return facts_[task].can_repeat; }
  bool IsCostly(uint32_t task) const { return facts_[task].is_costly; }
  // Fusible, and the backward pass reads its output through no view that kernels could not make again.
  bool SuitsKernels(uint32_t task) const { return IsFusible(task) && !facts_[task].is_viewed_outside; }
  // Nothing for a task that the caller prefers to recompute, or that only the backward pass needs.
  int64_t CostToRepeat(uint32_t task) const { return facts_[task].cost; }
  bool has_preferences() const { return has_preferences_; }
  int64_t BytesOf(uint32_t task) const { return w_.tasks[task].allocates; }
  uint32_t forward_size() const { return w_.backward_start; }

  // Each chosen task runs just before the first that needs it. A deferrable task that is not chosen is not
  // saved either: when it is first needed, a sweep makes it and the like before it, and keeps nothing else.
  // The chosen tasks on that way thus run once more. `deferrable` may be empty, and is if any task is
  // fusible.
  Outcome Play(const Choice& choice, const Choice& deferrable, Effort& effort) const;

  // By forward task: how kernels carry out the choice. They repeat only the tasks that suit them.
  std::vector<Repeat> RepeatsInKernels(const Choice& choice) const;

  // The same outcome's choice, with every task that is not saved. One more then reaches back to a saved one.
  Choice AllButSaved(const Outcome& outcome) const;

  // Among the allowed tasks, the choice with the least cost, if each byte that is saved costs `price`.
  std::optional<Choice> CheapestAt(double price, const Choice& allowed, Effort& effort) const;

  // Takes out of `allowed` what the forward pass holds at narrow places, which split it into that many parts
  // of like size. No recomputation then reaches back past one.
  Choice Split(Choice allowed, size_t parts) const;

 private:
  struct Facts {
    int64_t cost = 0;
    uint32_t leader = kNoIndex;  // Itself; or for a view, the task whose output it views.
    bool can_repeat = false;
    bool is_costly = false;
    bool is_reduction = false;
    bool is_viewed_outside = false;  // By a view that is not fusible, and that the backward pass reads.
  };

  bool IsFusible(uint32_t task) const { return w_.tasks[task].is_fusible; }
  void FindRepeatable(const Graph& graph);
  void FindOutsideViews();
  void ChargeForStores();
  bool IsChosen(const Choice& choice, uint32_t task) const;
  std::vector<uint32_t> BackwardOrder(const Choice& choice, Choice& is_repeated) const;
  std::vector<uint32_t> WithSweeps(std::span<const uint32_t> backward, const Choice& choice,
                                   const Choice& deferrable) const;
  std::vector<uint32_t> SpreadOverStretches(std::span<const uint32_t> backward, const Choice& choice) const;

  const Workload& w_;
  std::vector<Facts> facts_;      // By forward task.
  std::vector<uint32_t> owners_;  // By storage: the forward task that allocates it, if it is the only one.
  bool has_preferences_ = false;
  bool has_fusible_ = false;
};

}  // namespace graphkiln::planning
