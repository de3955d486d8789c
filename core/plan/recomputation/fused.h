// Chooses what the backward pass computes again inside its kernels, on a graph whose kernels are not formed
// yet.
#pragma once

#include "core/plan/planner.h"
#include "core/plan/recomputation/repeat.h"

namespace graphkiln {

// Set for each node that can share a kernel with its neighbours: its time for an element, in multiply-adds.
// Such a node is pure, and has one output.
using FusibleWork = SideTable<NodeId, std::optional<int>>;

struct FusedRecomputation {
  SideTable<NodeId, Repeat> repeats;  // Only fusible nodes of the forward pass repeat.
  bool is_leanest = true;             // No smaller budget would change the choice.
};

// The caller copies the nodes and forms kernels. MakePlan, with the same options, may then repeat whole
// steps.
StatusOr<FusedRecomputation> ChooseFusedRecomputation(const Graph& graph, const FusibleWork& work,
                                                      const PlanOptions& options,
                                                      const std::stop_token& stop = {});

}  // namespace graphkiln
