#include "client/cpp/compile.h"

#include <algorithm>
#include <set>

#include "client/cpp/equal_weights.h"
#include "client/cpp/interface.h"
#include "client/cpp/model_file.h"
#include "client/cpp/weight_checks.h"
#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/formats/stored.h"
#include "core/formats/wire.h"
#include "core/ir/load_stage.h"
#include "core/ops/standard_ops.h"
#include "core/passes/pipelines.h"

namespace graphkiln::client {
namespace {

// Takes the graph, to free it before the compile begins.
std::string MakeRequest(Graph&& graph, v1::CompileRequest settings) {
  settings.clear_graph();
  std::string request = settings.SerializeAsString();
  const std::string encoded = EncodeGraph(Graph(std::move(graph)));
  AppendField(request, v1::CompileRequest::kGraphFieldNumber, encoded);
  return request;
}

// Kernels come only in an executable, which a request from an earlier release does not know to ask for. Gives
// what to append to it, since messages in a row are read as one.
std::string AskForExecutable(std::string_view request) {
  v1::CompileRequest fields;
  if (!ParseExcept({request}, v1::CompileRequest::kGraphFieldNumber, fields) ||
      fields.options().kernel_target().empty() || fields.executable().version() > 0)
    return "";
  v1::CompileRequest addition;
  addition.mutable_executable()->set_version(kExecutableVersion);
  return addition.SerializeAsString();
}

StatusOr<Compiled> ReadResponse(std::string_view bytes) {
  Report report;
  const std::optional<Pieces> result_bytes =
      ParseExcept({bytes}, v1::CompileResponse::kResultFieldNumber, report.response);
  v1::CompileResult& result = *report.response.mutable_result();
  const std::optional<Pieces> graph_bytes =
      result_bytes ? ParseExcept(*result_bytes, v1::CompileResult::kGraphFieldNumber, result) : std::nullopt;
  if (!graph_bytes) return Invalid("it does not parse");
  GK_ASSIGN_OR_RETURN(Graph graph, DecodeGraph(*graph_bytes, StandardOps()));
  GK_ASSIGN_OR_RETURN(Plan plan, FromProto(result.plan(), graph));
  v1::Plan summarised;
  *summarised.mutable_summary() = result.plan().summary();
  *result.mutable_plan() = std::move(summarised);
  report.steps = plan.steps.size();
  return Compiled{std::move(graph), std::move(plan), std::move(report)};
}

bool HasEveryPass(const v1::CompileOptions& options) {
  if (options.pipeline().empty()) return options.passes().empty();
  return options.pipeline() == kDefaultPipeline || options.pipeline() == kQuickPipeline ||
         options.pipeline() == kUnguardedPipeline;
}

bool Wants(const v1::CompileOptions& options, std::string_view client_rewrite) {
  return HasEveryPass(options) && std::ranges::count(options.disable(), client_rewrite) == 0;
}

void NoteFired(std::string_view rewrite, uint32_t times, Report& report) {
  if (times == 0) return;
  auto& counts = *report.response.mutable_result()->mutable_rewrite_counts();
  v1::RewriteCount& count = *counts.Add();
  count.set_rewrite(std::string(rewrite));
  count.set_count(times);
  std::ranges::sort(counts, {}, [](const v1::RewriteCount& each) { return each.rewrite(); });
}

Status ApplyInterface(const FileOptions& options, Model& model) {
  if (options.input_shapes.empty() && options.outputs.empty()) return OkStatus();
  GK_RETURN_IF_ERROR(FixInputShapes(model.graph, options.input_shapes));
  const size_t outputs =
      model.envelope ? OutputCount(model.envelope) : model.graph.region(kMainRegion).results.size();
  if (!options.outputs.empty()) GK_RETURN_IF_ERROR(ChooseResults(model.graph, options.outputs, outputs));
  if (model.envelope) ChangeInterface(model.envelope, options.outputs);
  return OkStatus();
}

// Small results of the load stage are computed first, since they may turn out equal too.
Status StoreEqualWeightsOnce(Compiled& compiled) {
  constexpr int64_t kLargestComputedEarly = 16384;
  GK_RETURN_IF_ERROR(FoldLoadStage(compiled.graph, kLargestComputedEarly));
  NoteFired(kEqualWeights, MergeEqualConstants(compiled.graph), compiled.report);
  return OkStatus();
}

// For runtimes that go by a file's order. The load stage comes first, and nodes that never run last.
void PutNodesInPlannedOrder(Compiled& compiled) {
  const PlanSummary& summary = compiled.plan.summary;
  if (summary.peak_bytes == summary.submitted_peak_bytes || summary.recomputed_steps > 0) return;
  if (!summary.unbounded_symbols.empty()) return;  // The peak then leaves out the largest values.
  Graph& graph = compiled.graph;
  SideTable<NodeId, size_t> places(graph.node_capacity());
  for (size_t i = 0; i < compiled.plan.steps.size(); ++i) places[compiled.plan.steps[i].node] = i + 1;
  std::vector<NodeId> nodes = graph.region(kMainRegion).nodes;
  std::ranges::stable_sort(nodes, {}, [&](NodeId node) {
    return places[node] == 0 && graph.node(node).stage == Stage::kRun ? SIZE_MAX : places[node];
  });
  graph.Reorder(kMainRegion, std::move(nodes));
}

// Takes the model's graph.
StatusOr<Compiled> ReadAndCompile(Backend& backend, const std::filesystem::path& input,
                                  const std::filesystem::path& output, v1::CompileRequest settings,
                                  const FileOptions& options, std::optional<Model>& model) {
  const bool inlines = Wants(settings.options(), kInlineFunctions);
  GK_ASSIGN_OR_RETURN(model, ReadModel(input, inlines ? LocalFunctions::kInline : LocalFunctions::kKeep));
  GK_RETURN_IF_ERROR(CheckOutputs(*model, input, output, options.other_files));
  GK_RETURN_IF_ERROR(AtFile(input, ApplyInterface(options, *model)));
  if (settings.name().empty()) settings.set_name(Escape(input.stem().native()));
  GK_ASSIGN_OR_RETURN(Compiled compiled,
                      AtFile(input, CompileGraph(backend, std::move(model->graph), settings)));
  NoteFired(kInlineFunctions, model->inlined_calls, compiled.report);
  if (settings.options().target_opset() > kLastRuntimeOpset) {
    compiled.report.response.add_warnings(
        fmt::format("ONNX Runtime 1.32 loads no opset after {}", kLastRuntimeOpset));
  }
  return compiled;
}

}  // namespace

StatusOr<Compiled> SendRequest(Backend& backend, const std::string& request) {
  const std::string addition = AskForExecutable(request);
  GK_ASSIGN_OR_RETURN(const std::string response,
                      addition.empty() ? backend.Compile(request) : backend.Compile(request + addition));
  StatusOr<Compiled> compiled = ReadResponse(response);
  if (!compiled.ok()) return Internal("the server's answer is not valid: {}", Message(compiled.status()));
  compiled->report.request_bytes = request.size();
  return compiled;
}

StatusOr<Compiled> CompileGraph(Backend& backend, Graph graph, const v1::CompileRequest& settings) {
  const WeightVault vault(graph, Wants(settings.options(), kEqualWeights));
  std::string request = MakeRequest(std::move(graph), settings);
  for (std::set<std::string_view> left_out;;) {
    GK_ASSIGN_OR_RETURN(Compiled compiled, SendRequest(backend, request));
    GK_RETURN_IF_ERROR(vault.Restore(compiled.graph));
    v1::CompileRequest more;
    for (const std::string_view rewrite :
         FindRefutedRewrites(compiled.graph, compiled.report.response.result())) {
      if (left_out.insert(rewrite).second) more.mutable_options()->add_disable(std::string(rewrite));
    }
    if (!more.has_options()) return compiled;
    request += more.SerializeAsString();  // Messages in a row are read as one.
  }
}

StatusOr<Compiled> CompileModel(Backend& backend, const std::filesystem::path& input,
                                v1::CompileRequest settings, const FileOptions& options) {
  std::optional<Model> model;
  return ReadAndCompile(backend, input, {}, std::move(settings), options, model);
}

StatusOr<Report> CompileFile(Backend& backend, const std::filesystem::path& input,
                             const std::filesystem::path& output, v1::CompileRequest settings,
                             const FileOptions& options) {
  const v1::CompileOptions chosen = settings.options();
  std::optional<Model> model;
  GK_ASSIGN_OR_RETURN(Compiled compiled,
                      ReadAndCompile(backend, input, output, std::move(settings), options, model));
  if (options.observer) options.observer(compiled);
  if (HasEveryPass(chosen)) PutNodesInPlannedOrder(compiled);
  if (Wants(chosen, kEqualWeights) && !compiled.graph.has_stated_traits())
    GK_RETURN_IF_ERROR(AtFile(input, StoreEqualWeightsOnce(compiled)));
  GK_RETURN_IF_ERROR(WriteModel({std::move(compiled.graph), model->format, std::move(model->envelope)},
                                output, options.progress));
  return std::move(compiled.report);
}

}  // namespace graphkiln::client
