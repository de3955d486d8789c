#include <absl/strings/str_replace.h>

#include "client/cli/commands.h"
#include "client/cli/compile_table.h"
#include "client/cli/plan_json.h"
#include "client/cli/target.h"
#include "client/cpp/interface.h"
#include "core/base/files.h"
#include "core/formats/stored.h"

namespace graphkiln::cli {
namespace {

constexpr std::string_view kPage =
#include "report_page.inc"
    ;

// The page shows the passes' times, which an answer from the cache lacks.
StatusOr<client::Compiled> CompileAnew(client::Backend& backend, const ReportCommand& command) {
  v1::CompileRequest settings = command.settings;
  settings.set_cache(v1::CACHE_MODE_BYPASS);
  GK_ASSIGN_OR_RETURN(const Bytes content, AtFile(command.input, Bytes::MapFile(command.input)));
  const StatusOr<std::string> request = LoadRequest(content.view());
  client::FileOptions options = command.file_options;
  options.other_files = {FilesReadFor(command.target),
                         {{"--output", command.output}, {"--trace", command.trace}}};
  if (!request.ok()) return client::CompileModel(backend, command.input, settings, options);
  options.other_files.reads.push_back({"the input", command.input});
  GK_RETURN_IF_ERROR(CheckOverwrites(options.other_files));
  if (client::ChangesInterface(options) || options.fold_inputs || options.fp16) {
    return Invalid(
        "--input-shape, --inputs, --outputs, --fold-inputs and --fp16 need a model, and {} is a request",
        Cite(command.input));
  }
  // Protobuf merges messages that follow one another.
  return AtFile(command.input, client::SendRequest(backend, *request + settings.SerializeAsString()));
}

Status WritePage(const client::Compiled& compiled, const ReportCommand& command) {
  GK_ASSIGN_OR_RETURN(const Json data,
                      PageDataAsJson(compiled, std::filesystem::path(command.input).stem().native()));
  // Without '<', no text can end the element that holds the data.
  const std::string text = absl::StrReplaceAll(Dump(data), {{"<", "\\u003c"}});
  return WriteFile(command.output, absl::StrReplaceAll({kPage.data(), kPage.size()}, {{"{{data}}", text}}));
}

}  // namespace

Status Run(const ReportCommand& command) {
  GK_ASSIGN_OR_RETURN(const std::unique_ptr<client::Backend> backend, OpenBackend(command.target));
  GK_ASSIGN_OR_RETURN(const client::Compiled compiled, CompileAnew(*backend, command));
  PrintWarnings(compiled.report);
  if (!command.output.empty()) GK_RETURN_IF_ERROR(AtFile(command.output, WritePage(compiled, command)));
  if (command.trace.empty()) return OkStatus();
  return AtFile(command.trace, WriteFile(command.trace, Dump(TraceAsJson(compiled)) + '\n'));
}

}  // namespace graphkiln::cli
