#include "server/compilation.h"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "core/base/digest.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"
#include "core/plan/checker.h"
#include "core/plan/planner.h"

namespace graphkiln {

StatusOr<CompileSettings> ReadOptions(const v1::CompileOptions& options) {
  CompileSettings settings;
  GK_ASSIGN_OR_RETURN(
      settings.pipeline,
      ChoosePipeline({.pipeline = options.pipeline(),
                      .passes = {options.passes().begin(), options.passes().end()},
                      .to_fixed_point = options.fixed_point(),
                      .disabled = {options.disabled_passes().begin(), options.disabled_passes().end()},
                      .keeps_rounding = options.keep_rounding(),
                      .target_opset = options.target_opset()}));
  if (options.has_fold_budget_bytes()) {
    settings.fold_budget_bytes =
        std::min<uint64_t>(options.fold_budget_bytes(), std::numeric_limits<int64_t>::max());
  }
  return settings;
}

std::string DigestOf(const Graph& graph) { return Digest(EncodeGraph(graph)); }

std::string DigestOf(const CompileSettings& settings) {
  const Pipeline& pipeline = settings.pipeline;
  std::string text =
      fmt::format("{} {} {} {} {} -{}", pipeline.name, pipeline.to_fixed_point,
                  settings.fold_budget_bytes.value_or(-1), pipeline.options.keeps_rounding,
                  pipeline.options.target_opset, fmt::join(pipeline.options.disabled_rewrites, "-"));
  for (const Pass* pass : pipeline.passes) text.append(" ").append(pass->name);
  return Digest(text);
}

StatusOr<Compilation> Compile(Graph graph, const CompileSettings& settings,
                              std::span<PassObserver* const> observers, const std::stop_token& stop) {
  OpCounts before = CountOps(graph);
  PassContext context{FoldBudget(graph, settings.fold_budget_bytes), stop};
  GK_ASSIGN_OR_RETURN(PipelineOutcome outcome, RunPipeline(settings.pipeline, graph, context, observers));
  GK_ASSIGN_OR_RETURN(Plan plan, MakePlan(graph));
  GK_RETURN_IF_ERROR(CheckStop(stop));
  GK_RETURN_IF_ERROR(CheckPlan(graph, plan));
  OpCounts after = CountOps(graph);
  return Compilation{std::move(graph),  std::move(plan),  settings.pipeline.name,  std::move(outcome),
                     std::move(before), std::move(after), std::move(context.fired)};
}

std::string EncodeResult(const Compilation& compilation) {
  v1::CompileResult result;
  ToProto(compilation.graph, compilation.plan, *result.mutable_plan());
  std::map<std::string_view, v1::OpCount> counts;
  for (const auto& [op, count] : compilation.before) counts[op].set_before(count);
  for (const auto& [op, count] : compilation.after) counts[op].set_after(count);
  for (auto& [op, count] : counts) {
    count.set_op(std::string(op));
    *result.add_op_counts() = count;
  }
  for (const auto& [rewrite, times] : compilation.fired) {
    v1::RewriteCount& count = *result.add_rewrite_counts();
    count.set_rewrite(std::string(rewrite));
    count.set_count(times);
  }
  result.set_pipeline(std::string(compilation.pipeline));
  result.set_rounds(compilation.outcome.rounds);
  for (const std::string_view pass : compilation.outcome.still_changing)
    result.add_still_changing_passes(std::string(pass));
  std::string bytes = result.SerializeAsString();
  AppendField(bytes, v1::CompileResult::kGraphFieldNumber, EncodeGraph(compilation.graph));
  return bytes;
}

std::vector<std::string> WarningsAbout(const Compilation& compilation) {
  std::vector<std::string> warnings;
  if (const auto& passes = compilation.outcome.still_changing; !passes.empty()) {
    warnings.push_back(
        fmt::format("no fixed point within the limit of {} rounds; still changing the graph: {}", kMaxRounds,
                    fmt::join(passes, ", ")));
  }
  if (const int64_t opset = compilation.graph.opset(kOnnxDomain);
      !compilation.graph.registry().Covers(kOnnxDomain, opset)) {
    warnings.push_back(fmt::format("ONNX opset {} is outside {} to {}, so its ops are left as they are",
                                   opset, kFirstOnnxOpset, kLastOnnxOpset));
  }
  return warnings;
}

}  // namespace graphkiln
