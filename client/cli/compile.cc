// The commands compile and replay.
#include "client/cpp/compile.h"

#include <malloc.h>

#include "client/cli/check.h"
#include "client/cli/commands.h"
#include "client/cli/compile_table.h"
#include "client/cli/plan_json.h"
#include "client/cli/progress.h"
#include "client/cli/target.h"
#include "core/base/files.h"
#include "core/executable/seal.h"
#include "core/formats/stored.h"

namespace graphkiln::cli {
namespace {

// Saves each request before it is sent, if it has a path to save it to.
class SavingBackend : public client::Backend {
 public:
  SavingBackend(client::Backend& next, std::string path) : next_(next), path_(std::move(path)) {}

  StatusOr<std::string> Compile(const std::string& request) override {
    if (!path_.empty()) GK_RETURN_IF_ERROR(AtFile(path_, WriteFile(path_, StoreRequest(request))));
    return next_.Compile(request);
  }

 private:
  client::Backend& next_;
  std::string path_;
};

// A request for an executable, if there is a path to save one to.
v1::CompileRequest Asking(const std::string& path) {
  v1::CompileRequest request;
  if (!path.empty()) request.mutable_executable()->set_version(kExecutableVersion);
  return request;
}

Status SaveExecutable(const client::Report& report, const std::string& path) {
  if (path.empty()) return OkStatus();
  const v1::CompileResult& result = report.response.result();
  if (!result.has_executable())
    return Invalid("--executable needs a graph of PyTorch's ops, without regions");
  GK_RETURN_IF_ERROR(executable::Unseal(result.executable()).status());
  return AtFile(path, WriteFile(path, executable::StoreFile(result.executable())));
}

StatusOr<client::Report> CompileShowingProgress(client::Backend& backend, const CompileCommand& command,
                                                std::string& plan_file, std::string& verdict) {
  ProgressLine line;
  client::FileOptions options = command.file_options;
  options.other_files = {FilesReadFor(command.target),
                         {{"--save-request", command.save_request},
                          {"--plan", command.plan},
                          {"--executable", command.executable}}};
  if (!command.plan.empty())
    options.observer = [&](const client::Compiled& compiled) {
      plan_file = Dump(PlanAsJson(compiled)) + '\n';
    };
  if (ProgressLine::IsWanted()) options.progress = std::bind_front(&ProgressLine::Show, &line);
  if (command.check) {
    options.check = [&](const std::filesystem::path& original,
                        const std::filesystem::path& optimised) -> Status {
      constexpr double kFloat16Tolerance = 0.02;
      const std::optional<double> tolerance =
          options.fp16 ? command.tolerance.value_or(kFloat16Tolerance) : command.tolerance;
      GK_ASSIGN_OR_RETURN(verdict, VerifyWithPython(original, optimised, tolerance));
      return OkStatus();
    };
  }
  v1::CompileRequest settings = command.settings;
  settings.MergeFrom(Asking(command.executable));
  return client::CompileFile(backend, command.input, command.output, std::move(settings), options);
}

StatusOr<client::Compiled> Replay(client::Backend& backend, const ReplayCommand& command) {
  GK_ASSIGN_OR_RETURN(const Bytes content, Bytes::MapFile(command.input));
  GK_ASSIGN_OR_RETURN(const std::string request, LoadRequest(content.view()));
  return client::SendRequest(backend, request + Asking(command.executable).SerializeAsString());
}

}  // namespace

Status Run(const CompileCommand& command) {
  // A compile makes and frees one large buffer after another. Fresh pages would cost more than filling them.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_ARENA_MAX, 1);

  if (command.settings.save_graphs() && command.target.server.empty() && command.target.dump_dir.empty()) {
    return Invalid("--save-graphs needs --dump-dir, or a server that has one");
  }
  GK_ASSIGN_OR_RETURN(const std::unique_ptr<client::Backend> target, OpenBackend(command.target));
  SavingBackend backend(*target, command.save_request);
  std::string plan_file;
  std::string verdict;
  GK_ASSIGN_OR_RETURN(const client::Report report,
                      CompileShowingProgress(backend, command, plan_file, verdict));
  if (!command.plan.empty()) GK_RETURN_IF_ERROR(AtFile(command.plan, WriteFile(command.plan, plan_file)));
  GK_RETURN_IF_ERROR(SaveExecutable(report, command.executable));
  const ReportForm form = command.details ? ReportForm::kDetails : ReportForm::kSummary;
  PrintReport(report, command.json ? ReportForm::kJson : form);
  if (command.check && !command.json) fmt::print("checked: {}\n", verdict);
  return OkStatus();
}

Status Run(const ReplayCommand& command) {
  FileUses files{FilesReadFor(command.target), {{"--executable", command.executable}}};
  files.reads.push_back({"the input", command.input});
  GK_RETURN_IF_ERROR(CheckOverwrites(files));
  GK_ASSIGN_OR_RETURN(const std::unique_ptr<client::Backend> backend, OpenBackend(command.target));
  GK_ASSIGN_OR_RETURN(const client::Compiled compiled, AtFile(command.input, Replay(*backend, command)));
  GK_RETURN_IF_ERROR(SaveExecutable(compiled.report, command.executable));
  PrintReport(compiled.report, command.json ? ReportForm::kJson : ReportForm::kDetails);
  return OkStatus();
}

}  // namespace graphkiln::cli
