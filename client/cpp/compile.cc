#include "client/cpp/compile.h"

#include <algorithm>
#include <map>
#include <set>

#include "client/cpp/equal_weights.h"
#include "client/cpp/float16.h"
#include "client/cpp/interface.h"
#include "client/cpp/model_file.h"
#include "client/cpp/weight_checks.h"
#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/formats/stored.h"
#include "core/formats/wire.h"
#include "core/ir/load_stage.h"
#include "core/ops/analysis/shape_inference.h"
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

StatusOr<Model> ReadFor(const v1::CompileOptions& chosen, const FileOptions& options,
                        const std::filesystem::path& input) {
  return ReadModel(input, Wants(chosen, kInlineFunctions) ? LocalFunctions::kInline : LocalFunctions::kKeep,
                   options.fold_inputs ? DefaultInputs::kMakeConstant : DefaultInputs::kKeep);
}

Status CheckOptionsFit(const FileOptions& options, const Model& model, const std::filesystem::path& output) {
  if (!options.fp16 && !options.keep_fp32.empty()) return Invalid("--keep-fp32 needs --fp16");
  if (output.empty() || OutputFormat(model, output) == FileFormat::kOnnx) return OkStatus();
  if (options.check) return AtFile(output, Invalid("--check needs an ONNX output"));
  if (options.weights != WeightStorage::kAsRead)
    return AtFile(output, Invalid("--weights needs an ONNX output"));
  return OkStatus();
}

// Calls the check with the model that the result should agree with.
Status CheckAgainstOriginal(const v1::CompileOptions& chosen, const FileOptions& options,
                            const std::filesystem::path& input, const std::filesystem::path& output,
                            const std::filesystem::path& optimised) {
  GK_ASSIGN_OR_RETURN(Model model, ReadFor(chosen, options, input));
  if (model.envelope && !ChangesInterface(options)) return options.check(input, optimised);
  GK_RETURN_IF_ERROR(ApplyInterface(options, model).status());
  GK_RETURN_IF_ERROR(InferAllTypes(model.graph).status());  // For the declarations of its outputs.
  ForgetLocalSymbols(model.graph);
  return WithOnnxDraft(
      model.graph, std::move(model.envelope), output,
      [&](const std::filesystem::path& original) { return options.check(original, optimised); });
}

// The first request's report, with the ops and the plan of the graph that the second had.
Report JoinReports(Report first, const Report& second) {
  std::map<std::string, v1::OpCount> counts;
  for (const v1::OpCount& count : first.response.result().op_counts()) {
    if (count.before() > 0) counts[count.op()].set_before(count.before());
  }
  for (const v1::OpCount& count : second.response.result().op_counts())
    counts[count.op()].set_after(count.after());
  v1::CompileResult& result = *first.response.mutable_result();
  result.clear_op_counts();
  for (auto& [op, count] : counts) {
    count.set_op(op);
    *result.add_op_counts() = count;
  }
  *result.mutable_plan() = second.response.result().plan();
  for (const std::string& warning : second.response.warnings()) {
    if (std::ranges::count(first.response.warnings(), warning) == 0) first.response.add_warnings(warning);
  }
  first.response.set_record_path(second.response.record_path());
  first.request_bytes += second.request_bytes;
  first.steps = second.steps;
  return first;
}

// Passes fold in float32. The converted graph then goes to the server once more, to be checked and planned.
StatusOr<Compiled> CompileToFloat16(Backend& backend, Graph graph, v1::CompileRequest settings,
                                    const std::vector<std::string>& kept) {
  const std::vector<std::string> reserved_names = NamesLikeConvertedOnes(graph);
  v1::CompileRequest without_budget = settings;
  without_budget.mutable_options()->clear_memory_budget();
  GK_ASSIGN_OR_RETURN(Compiled wide, CompileGraph(backend, std::move(graph), without_budget));
  GK_RETURN_IF_ERROR(At("--fp16", ConvertToFloat16(wide.graph, kept, reserved_names)));
  settings.clear_save_graphs();
  v1::CompileOptions& options = *settings.mutable_options();
  options.set_pipeline(std::string(kCheckPipeline));
  options.clear_passes();
  options.clear_disable();
  options.clear_target_opset();
  GK_ASSIGN_OR_RETURN(Compiled narrow, CompileGraph(backend, std::move(wide.graph), settings));
  narrow.report = JoinReports(std::move(wide.report), narrow.report);
  return narrow;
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

// A node that passes removed may have proved two open sizes equal. The file should say what its own nodes
// prove.
Status InferAnewForDeclaring(Graph& graph) {
  const Region& main = graph.region(kMainRegion);
  if (std::ranges::all_of(main.params, [&](ValueId id) { return graph.type(id).static_shape().has_value(); }))
    return OkStatus();
  std::vector<TypeId> result_types;
  result_types.reserve(main.results.size());
  for (const ValueId result : main.results) result_types.push_back(graph.value(result).type);
  ForgetInferredShapes(graph);
  GK_RETURN_IF_ERROR(InferAllTypes(graph).status());
  for (size_t i = 0; i < result_types.size(); ++i) graph.SetType(main.results[i], result_types[i]);
  ForgetLocalSymbols(graph);
  return OkStatus();
}

// Takes the model's graph.
StatusOr<Compiled> ReadAndCompile(Backend& backend, const std::filesystem::path& input,
                                  const std::filesystem::path& output, v1::CompileRequest settings,
                                  const FileOptions& options, std::optional<Model>& model) {
  GK_ASSIGN_OR_RETURN(model, ReadFor(settings.options(), options, input));
  GK_RETURN_IF_ERROR(CheckOptionsFit(options, *model, output));
  GK_RETURN_IF_ERROR(CheckOutputs(*model, input, output, options.other_files));
  GK_ASSIGN_OR_RETURN(const std::vector<std::string> warnings,
                      AtFile(input, ApplyInterface(options, *model)));
  if (settings.name().empty()) settings.set_name(Escape(input.stem().native()));
  Graph& graph = model->graph;
  GK_ASSIGN_OR_RETURN(
      Compiled compiled,
      AtFile(input, options.fp16 ? CompileToFloat16(backend, std::move(graph), settings, options.keep_fp32)
                                 : CompileGraph(backend, std::move(graph), settings)));
  NoteFired(kInlineFunctions, model->inlined_calls, compiled.report);
  compiled.report.input_bytes = model->bytes;
  compiled.report.weights_as_inputs = model->weights_as_inputs;
  for (const std::string& warning : warnings) compiled.report.response.add_warnings(warning);
  if (options.fp16 && model->weights_as_inputs > 0) {
    compiled.report.response.add_warnings(
        "--fp16: weights that are listed as inputs stay in float32, and are not checked for overflow; add "
        "--fold-inputs");
  }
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
  OnnxWriteOptions writing{options.weights, options.value_info && HasEveryPass(chosen), options.progress};
  if (writing.states_all_shapes && model->envelope && OutputFormat(*model, output) == FileFormat::kOnnx)
    GK_RETURN_IF_ERROR(AtFile(input, InferAnewForDeclaring(compiled.graph)));
  if (options.check)
    writing.approve = std::bind_front(CheckAgainstOriginal, chosen, std::cref(options), input, output);
  GK_ASSIGN_OR_RETURN(
      compiled.report.written,
      WriteModel({std::move(compiled.graph), model->format, std::move(model->envelope)}, output, writing));
  return std::move(compiled.report);
}

}  // namespace graphkiln::client
