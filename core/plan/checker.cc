#include "core/plan/checker.h"

#include "core/plan/checking/playback.h"

namespace graphkiln {
namespace {

Status CheckRules(const Graph& graph, const Plan& plan) {
  GK_ASSIGN_OR_RETURN(const checking::Playback playback, checking::Play(graph, plan));
  GK_RETURN_IF_ERROR(checking::CheckWrites(graph, plan, playback));
  return checking::CheckMemory(graph, plan, playback);
}

}  // namespace

Status CheckPlan(const Graph& graph, const Plan& plan) {
  return At("the plan is wrong", CheckRules(graph, plan));
}

}  // namespace graphkiln
