// The command line: flags, help and exit codes.

#include <csignal>
#include <exception>
#include <functional>
#include <thread>

#include <CLI/CLI.hpp>

#include "client/cli/commands.h"
#include "core/base/text.h"

namespace graphkiln::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
constexpr const char* kInputHelp = "An ONNX model, a graph as text (.ir) or a stored graph (.dat)";

// Sizes may have a unit, as in 64MiB.
CLI::Option* AddSize(CLI::App& app, const std::string& flag, auto& size, const std::string& help) {
  return app.add_option(flag, size, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::NonNegativeNumber.description(""))
      ->type_name("SIZE");
}

CLI::Validator Utf8() {
  return {[](const std::string& text) { return IsUtf8(text) ? "" : "the value is not UTF-8"; }, ""};
}

void AddText(CLI::App& app, const std::string& flag, std::string* field, const std::string& help) {
  app.add_option(flag, *field, help)->check(Utf8())->type_name("NAME");
}

void AddNames(CLI::App& app, const std::string& flag, google::protobuf::RepeatedPtrField<std::string>* field,
              const std::string& help) {
  app.add_option_function<std::vector<std::string>>(
         flag, [field](const auto& names) { field->Assign(names.begin(), names.end()); }, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(Utf8())
      ->type_name("PASS,...");
}

void AddServer(CLI::App& app, Target& target, const std::string& help) {
  app.add_option("--server", target.server, help)->envname("GRAPHKILN_SERVER")->type_name("HOST:PORT");
  app.add_option("--timeout", target.timeout_seconds, "How long to wait for the server")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("SECONDS")
      ->capture_default_str();
}

void AddTarget(CLI::App& app, Target& target) {
  AddServer(app, target, "Where to compile. Without it, the service runs in this process");
  app.add_option("--dump-dir", target.dump_dir,
                 "Without a server: where the execution order and saved graphs go")
      ->type_name("DIR");
  app.add_flag("-v,--verbose", target.verbose, "Without a server: show the service's log");
}

void AddCriteria(CLI::App& app, NodeCriteria& criteria, const std::string& verb) {
  app.add_option("--op", criteria.ops, verb + " nodes of these ops")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("OP,...");
  app.add_option("--name", criteria.name_pattern,
                 verb + " nodes whose name, scope or output has this RE2 pattern")
      ->type_name("PATTERN");
  app.add_option("--layer", criteria.layer, verb + " nodes of this layer, as in layers.3")->type_name("N");
}

CLI::Option* AddJson(CLI::App& app, bool& json) { return app.add_flag("--json", json, "Print JSON"); }

void AddFlags(CLI::App& app, ServeCommand& command) {
  const auto count = CLI::Range(1, 65536).description("");
  ServerOptions& server = command.server;
  ServiceOptions& service = command.service;
  server.pool.threads = std::max(1U, std::thread::hardware_concurrency());
  app.add_option("--listen", server.listen, "The gRPC address. Port 0 takes a free one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--metrics-listen", server.metrics_listen, "The address of /metrics. Empty for none")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--threads", server.pool.threads, "How many compiles run at once")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N")
      ->capture_default_str();
  app.add_option("--max-queue", server.pool.queued_jobs, "How many may wait")
      ->check(count)
      ->type_name("N")
      ->capture_default_str();
  AddSize(app, "--max-request-bytes", server.max_request_bytes, "The largest request")->default_str("512MiB");
  app.add_option("--dump-dir", service.dump_dir, "Where execution orders, saved graphs and reproducers go")
      ->type_name("DIR");
  AddSize(app, "--dump-max-bytes", service.dump_max_bytes, "Past this, the oldest dumps are deleted")
      ->default_str("1GiB");
  const std::map<std::string, RecordMode> modes = {
      {"off", RecordMode::kOff}, {"on-failure", RecordMode::kOnFailure}, {"always", RecordMode::kAlways}};
  app.add_option_function<std::string>(
         "--record", [&service, modes](const std::string& mode) { service.record_mode = modes.at(mode); },
         "When the flight recorder exports. With --dump-dir, always by default")
      ->transform(CLI::IsMember(modes, CLI::ignore_case))
      ->type_name("");
  AddSize(app, "--record-max-bytes", service.record_max_bytes, "The flight recorder's memory")
      ->default_str("64MiB");
  AddSize(app, "--memory-cache-max-bytes", service.memory_cache_max_bytes,
          "Memory for results. With 0, every request is compiled")
      ->default_str("256MiB");
  AddSize(app, "--jobs-max-bytes", service.jobs.max_bytes, "Memory for the rank reports of all jobs")
      ->default_str("256MiB");
  app.add_option_function<int>(
         "--job-expiry", [&service](int seconds) { service.jobs.expiry = std::chrono::seconds(seconds); },
         "How long a job's reports are held after its last call")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("SECONDS")
      ->default_str("3600");
  app.add_flag("--stop-with-stdin", command.stop_with_stdin,
               "Also stop when standard input ends, as it does when a parent process dies");
  app.add_option("--log-level", command.log_level, "The least that is logged, to standard error")
      ->transform(CLI::IsMember({"info", "warning", "off"}, CLI::ignore_case))
      ->type_name("")
      ->capture_default_str();
}

void AddFlags(CLI::App& app, CompileCommand& command) {
  v1::CompileRequest& settings = command.settings;
  v1::CompileOptions& options = *settings.mutable_options();
  app.add_option("input", command.input, kInputHelp)->required()->type_name("FILE");
  app.add_option("-o,--output", command.output, "The result: .onnx, .ir or .dat")
      ->required()
      ->type_name("FILE");
  AddTarget(app, command.target);
  AddText(app, "--pipeline", options.mutable_pipeline(), "A pipeline that `graphkiln passes` lists");
  AddNames(app, "--passes", options.mutable_passes(), "Run these passes, in place of a pipeline");
  app.add_flag_callback(
      "--fixed-point", [&] { options.set_fixed_point(true); }, "Repeat the passes until nothing changes");
  AddNames(app, "--disable", options.mutable_disabled_passes(), "Leave these passes out");
  const auto budget = std::make_shared<uint64_t>();
  AddSize(app, "--fold-budget", *budget,
          "How much folding may add. By default 5% of the weights, at least 64KiB")
      ->each([&options, budget](const std::string& bytes) {
        options.set_fold_budget_bytes(std::stoull(bytes));
      });
  AddText(app, "--module", settings.mutable_module(), "The flight record's module. By default graphkiln");
  AddText(app, "--name", settings.mutable_name(), "The flight record's name. By default the input's");
  app.add_flag_callback(
      "--eager", [&] { settings.set_eager(true); },
      "Mark the request as op by op, so that it is not recorded");
  app.add_flag_callback(
      "--save-graphs", [&] { settings.set_save_graphs(true); },
      "Save the graph after each pass in the dump directory");
  app.add_option("--save-request", command.save_request, "Save all that is sent, for `graphkiln replay`")
      ->type_name("FILE");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, ReplayCommand& command) {
  app.add_option("input", command.input, "A .replay.dat from a dump directory, or a saved request")
      ->required()
      ->type_name("FILE");
  AddTarget(app, command.target);
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, InspectCommand& command) {
  app.add_option("input", command.input, kInputHelp)->required()->type_name("FILE");
  AddCriteria(app, command.criteria, "List");
  app.add_flag("--layers", command.layers, "Count the ops of each layer");
  CLI::Option* json = AddJson(app, command.json);
  app.add_flag("--text", command.text, "Print the whole graph as text, without its weights")
      ->excludes(json, "--layers", "--op", "--name", "--layer");
}

void AddFlags(CLI::App& app, DrawCommand& command) {
  app.add_option("input", command.input, kInputHelp)->required()->type_name("FILE");
  app.add_option("-o,--output", command.output,
                 "A .dot or .svg file. Without it, DOT goes to standard output")
      ->type_name("FILE");
  AddCriteria(app, command.highlight, "Highlight");
  app.add_flag("--planned", command.planned, "Compile first, and draw the result with its steps and streams");
  AddTarget(app, command.target);
}

void AddFlags(CLI::App& app, PassesCommand& command) {
  AddServer(app, command.target, "Ask a server for its own");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, RecordsCommand& command) {
  command.target.server = ServerOptions().listen;
  AddServer(app, command.target, "The server to ask. By default " + command.target.server);
  AddText(app, "--module", command.filter.mutable_module(), "Only this module's records");
  AddText(app, "--name", command.filter.mutable_name(), "Only the records of this name");
  app.add_flag("--export", command.export_now, "Write them to the server's dump directory");
  app.add_flag("--show", command.show, "Print the execution orders themselves")->excludes("--export");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, RanksCommand& command) {
  app.add_option("inputs", command.inputs, "A dump directory, or .report.dat files from one")
      ->required()
      ->type_name("PATH");
  AddText(app, "--job", &command.job, "Which job, if there are several. By default the latest");
  app.add_option("--compare", command.compare, "Show where these two ranks first differ")
      ->delimiter(',')
      ->expected(2)
      ->allow_extra_args(false)
      ->type_name("RANK,RANK");
  AddJson(app, command.json);
}

template <typename Command>
void AddCommand(CLI::App& app, const std::string& name, const std::string& summary,
                const std::string& example, Status& outcome) {
  const auto command = std::make_shared<Command>();
  CLI::App& subcommand = *app.add_subcommand(name, summary);
  subcommand.footer("Example:\n  graphkiln " + name + example);
  AddFlags(subcommand, *command);
  subcommand.callback([command, &outcome] { outcome = Run(*command); });
}

int Main(int argc, char** argv) {
  CLI::App app("graphkiln optimises computation graphs, and plans their execution.", "graphkiln");
  app.set_version_flag("--version", "graphkiln " GRAPHKILN_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(34);
  Status outcome;
  AddCommand<CompileCommand>(app, "compile", "Optimise a model", " model.onnx -o optimised.onnx", outcome);
  AddCommand<InspectCommand>(app, "inspect", "Count a model's ops and layers, or search it",
                             " model.onnx --op MatMul --layer 3", outcome);
  AddCommand<DrawCommand>(app, "draw", "Draw a model with Graphviz", " model.onnx -o model.svg --op Softmax",
                          outcome);
  AddCommand<PassesCommand>(app, "passes", "List the passes and pipelines", "", outcome);
  AddCommand<ServeCommand>(app, "serve", "Run the service until SIGTERM or SIGINT", " --dump-dir dumps",
                           outcome);
  AddCommand<RecordsCommand>(app, "records", "List or export a server's flight records",
                             " --name model --export", outcome);
  AddCommand<RanksCommand>(app, "ranks", "Judge from saved records whether a job's collectives can complete",
                           " dumps --compare 0,1", outcome);
  AddCommand<ReplayCommand>(app, "replay", "Run a saved request again", " request.dat --verbose", outcome);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kBadUsage;
  }
  if (std::fflush(stdout) != 0) outcome.Update(ErrnoError("cannot write to standard output"));
  if (!outcome.ok()) fmt::print(stderr, "graphkiln: {}\n", Message(outcome));
  return outcome.ok() ? 0 : kFailed;
}

}  // namespace
}  // namespace graphkiln::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk, and not our end.
  try {
    return graphkiln::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "graphkiln: %s\n", error.what());
    return graphkiln::cli::kFailed;
  }
}
