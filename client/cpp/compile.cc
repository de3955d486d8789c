#include "client/cpp/compile.h"

#include "client/cpp/model_file.h"
#include "client/cpp/weight_vault.h"
#include "core/base/files.h"
#include "core/formats/messages.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"

namespace graphkiln::client {
namespace {

// Takes the graph, to free it before the compile begins.
StatusOr<std::string> MakeRequest(Graph&& graph, const v1::CompileRequest& settings) {
  const Graph sent = std::move(graph);
  const OnArena<v1::CompileRequest> request;
  *request = settings;
  request->clear_graph();
  ToProto(sent, *request->mutable_graph());
  return Serialize(*request);
}

StatusOr<Compiled> ReadResponse(std::string_view bytes) {
  const OnArena<v1::CompileResponse> response;
  if (!Parse(bytes, *response)) return Invalid("it does not parse");
  v1::CompileResult& result = *response->mutable_result();
  GK_ASSIGN_OR_RETURN(Graph graph, FromProto(result.graph(), StandardOps()));
  GK_ASSIGN_OR_RETURN(Plan plan, FromProto(result.plan(), graph));
  result.clear_graph();
  result.clear_plan();
  Report report{.response = *response, .steps = plan.steps.size()};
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
  GK_ASSIGN_OR_RETURN(const std::string request, MakeRequest(std::move(graph), settings));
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
