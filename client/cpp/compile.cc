#include "client/cpp/compile.h"

#include "client/cpp/model_file.h"
#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"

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
  result.clear_plan();
  report.steps = plan.steps.size();
  return Compiled{std::move(graph), std::move(plan), std::move(report)};
}

}  // namespace

StatusOr<Compiled> SendRequest(Backend& backend, const std::string& request) {
  GK_ASSIGN_OR_RETURN(const std::string response, backend.Compile(request));
  StatusOr<Compiled> compiled = ReadResponse(response);
  if (!compiled.ok()) return Internal("the server's answer is not valid: {}", Message(compiled.status()));
  compiled->report.request_bytes = request.size();
  return compiled;
}

StatusOr<Compiled> CompileGraph(Backend& backend, Graph graph, const v1::CompileRequest& settings) {
  const WeightVault vault(graph);
  const std::string request = MakeRequest(std::move(graph), settings);
  GK_ASSIGN_OR_RETURN(Compiled compiled, SendRequest(backend, request));
  GK_RETURN_IF_ERROR(vault.Restore(compiled.graph));
  return compiled;
}

StatusOr<Report> CompileFile(Backend& backend, const std::filesystem::path& input,
                             const std::filesystem::path& output, v1::CompileRequest settings) {
  GK_ASSIGN_OR_RETURN(Model model, ReadModel(input));
  if (settings.name().empty()) settings.set_name(Escape(input.stem().native()));
  GK_ASSIGN_OR_RETURN(Compiled compiled,
                      AtFile(input, CompileGraph(backend, std::move(model.graph), settings)));
  GK_RETURN_IF_ERROR(
      WriteModel({std::move(compiled.graph), model.format, std::move(model.envelope)}, output));
  return std::move(compiled.report);
}

}  // namespace graphkiln::client
