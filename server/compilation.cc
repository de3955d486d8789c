#include "server/compilation.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.h"
#include "core/executable/builder.h"
#include "core/executable/checker.h"
#include "core/executable/seal.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"

namespace graphkiln {
namespace {

std::string CiteSome(std::span<const std::string> names) {
  constexpr size_t kMostNamed = 5;
  std::string text;
  for (const std::string& name : names.first(std::min(names.size(), kMostNamed)))
    text += (text.empty() ? "" : ", ") + Cite(name);
  return names.size() > kMostNamed ? text + " and more" : text;
}

StatusOr<v1::SealedExecutable> MakeExecutable(const Graph& graph, const Plan& plan,
                                              const executable::Kernels& kernels,
                                              const CompileSettings& settings) {
  const bool has_footprint = settings.planning.half_limits.has_value();
  GK_ASSIGN_OR_RETURN(const v1::Executable built,
                      executable::Build(graph, plan, kernels, settings.executable, has_footprint));
  const Status checked = executable::Check(built);
  if (absl::IsOutOfRange(checked)) return Invalid("{}; can the graph's types all be true?", Message(checked));
  if (!checked.ok()) return Internal("{}", Message(checked));
  return executable::Seal(built);
}

}  // namespace

StatusOr<Compilation> Compile(Graph graph, const CompileSettings& settings, const CompileHelp& help) {
  OpCounts before = CountOps(graph);
  const bool makes_executable = settings.executable.version() > 0 && executable::CanBeExecutable(graph);
  ResolveHints(graph, settings.planning.terms.bounds);
  PassContext context{FoldBudget(graph, settings.fold_budget), help.stop};
  GK_ASSIGN_OR_RETURN(PipelineOutcome outcome,
                      RunPipeline(settings.pipeline, graph, context, help.observers));
  Fusion fusion;
  executable::Kernels kernels{
      settings.kernel_target, {}, makes_executable ? executable::ListOps(graph) : executable::OpsByOrigin()};
  GK_ASSIGN_OR_RETURN(Plan plan, FuseAndPlan(graph, settings, help, fusion));
  kernels.compiled = fusion.kernels;
  std::optional<v1::SealedExecutable> sealed;
  if (makes_executable) {
    GK_ASSIGN_OR_RETURN(sealed, MakeExecutable(graph, plan, kernels, settings));
  }
  OpCounts after = CountOps(graph);
  return Compilation{std::move(graph),         std::move(plan),   settings.pipeline.name,
                     std::move(outcome),       std::move(before), std::move(after),
                     std::move(context.fired), std::move(fusion), std::move(sealed)};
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
  if (compilation.executable) *result.mutable_executable() = *compilation.executable;
  for (const auto& [cause, nodes] : kernels::CountUnfused(compilation.graph)) {
    v1::UnfusedCount& count = *result.add_unfused_counts();
    count.set_op(cause.first);
    count.set_reason(cause.second);
    count.set_count(nodes);
  }
  result.set_pipeline(std::string(compilation.pipeline));
  result.set_rounds(compilation.outcome.rounds);
  for (const std::string_view pass : compilation.outcome.still_changing)
    result.add_still_changing_passes(std::string(pass));
  const std::string graph = EncodeGraph(compilation.graph);
  const std::string header = FieldHeader(v1::CompileResult::kGraphFieldNumber, graph.size());
  std::string bytes;
  bytes.reserve(result.ByteSizeLong() + header.size() + graph.size());  // The cache keeps any slack.
  std::ignore = result.AppendToString(&bytes);
  bytes.append(header).append(graph);
  return bytes;
}

std::vector<std::string> WarningsAbout(const Compilation& compilation, const CompileSettings& settings) {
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
  if (!compilation.fusion.fault.ok())
    warnings.push_back(fmt::format("some ops are left unfused: {}", Message(compilation.fusion.fault)));
  if (compilation.fusion.is_over_budget)
    warnings.emplace_back(
        "no op is fused, since only a plan without kernels was found to fit the memory_budget");
  const PlanSummary& summary = compilation.plan.summary;
  const bool has_bounds = !settings.planning.terms.bounds.empty();
  if (summary.unsized_values > 0 &&
      (settings.planning.memory_budget || (has_bounds && !summary.unbounded_symbols.empty()))) {
    warnings.push_back(fmt::format(
        "the plan{} out {} values of unknown size{}{}",
        settings.planning.memory_budget ? " and its memory_budget leave" : " leaves", summary.unsized_values,
        summary.unbounded_symbols.empty() ? "" : "; there is no bound on ",
        CiteSome(summary.unbounded_symbols)));
  }
  return warnings;
}

}  // namespace graphkiln
