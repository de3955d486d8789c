#include "core/passes/pass_manager.h"

#include <algorithm>

#include "core/ir/order.h"
#include "core/ir/verifier.h"
#include "core/ops/analysis/shape_inference.h"
#include "core/passes/rewriting/driver.h"

namespace graphkiln {
namespace {

Status RunPass(PassRun& run, Graph& graph, PassContext& context, std::span<PassObserver* const> observers) {
  for (PassObserver* observer : observers) observer->BeforePass(run);
  const StatusOr<bool> changed = run.pass->rewrites != nullptr
                                     ? ApplyRewrites(run.pass->rewrites(), graph, context)
                                     : run.pass->run(graph, context);
  run.changed = changed.value_or(false);
  GK_RETURN_IF_ERROR(At(run.full_name(), CheckStop(context.stop)));
  for (PassObserver* observer : observers) observer->AfterPass(run);
  GK_RETURN_IF_ERROR(At(run.full_name(), changed.status()));

  if (run.changed) {
    Status valid = SortNodes(graph);
    if (valid.ok()) valid = Verify(graph);
    if (!valid.ok()) return Internal("{} broke the graph: {}", run.full_name(), Message(valid));
  }
  for (PassObserver* observer : observers) observer->AfterVerified(run, graph);
  return OkStatus();
}

}  // namespace

std::string PassRun::full_name() const { return fmt::format("hwopt_{}_{}_{}", pipeline, index, pass->name); }

StatusOr<PipelineOutcome> RunPipeline(const Pipeline& pipeline, Graph& graph, PassContext& context,
                                      std::span<PassObserver* const> observers) {
  PipelineOutcome outcome;
  int index = 0;
  context.options = pipeline.options;
  ForgetLocalSymbols(graph);
  do {
    outcome.still_changing.clear();
    for (const Pass* pass : pipeline.passes) {
      if (pass->waits && !outcome.still_changing.empty()) continue;
      PassRun run{pipeline.name, pass, index++, outcome.rounds};
      GK_RETURN_IF_ERROR(RunPass(run, graph, context, observers));
      if (pipeline.to_fixed_point && run.changed &&
          std::ranges::count(outcome.still_changing, pass->name) == 0) {
        outcome.still_changing.push_back(pass->name);
      }
    }
  } while (++outcome.rounds < kMaxRounds && !outcome.still_changing.empty());
  ForgetLocalSymbols(graph);
  return outcome;
}

}  // namespace graphkiln
