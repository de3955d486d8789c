// The command line: flags, help and exit codes.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <functional>

#include <re2/re2.h>

#include "client/cli/flags.h"

namespace graphkiln::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
constexpr const char* kInputHelp = "An ONNX model, a graph as text (.ir) or a stored graph (.dat)";
constexpr const char* kExecutableHelp = "Save the executable of a PyTorch graph, for `graphkiln inspect`";

void AddServer(CLI::App& app, Target& target, const std::string& help) {
  app.add_option("--server", target.server, help)->envname("GRAPHKILN_SERVER")->type_name("HOST:PORT");
  client::ConnectionOptions& connection = target.connection;
  AddSeconds(app, "--timeout", connection.timeout, 1, "How long to wait for the server's answer");
  AddSeconds(app, "--connect-timeout", connection.connect_timeout, 0,
             "How long to try a server that is away");
  client::Credentials& credentials = connection.credentials;
  for (CLI::Option* option :
       {app.add_flag("--tls", credentials.tls, "Use TLS, as each of the next four does too"),
        AddFile(app, "--tls-ca", credentials.tls_ca, "Trust these authorities, and not the system's"),
        AddFile(app, "--tls-cert", credentials.tls_cert, "This client's certificate chain, for mutual TLS"),
        AddFile(app, "--tls-key", credentials.tls_key, "Its private key"),
        app.add_option("--tls-server-name", credentials.tls_server_name,
                       "The name in the server's certificate, if it is not the host's")
            ->type_name("NAME"),
        AddFile(app, "--token-file", credentials.token_file, "The bearer token to send")}) {
    ReadFromEnvironment(*option->group("Credentials"), "GRAPHKILN_");
  }
}

// For commands that mean nothing without a server.
void AddServerToAsk(CLI::App& app, Target& target) {
  target.server = ServerOptions().listen;
  AddServer(app, target, "The server to ask. By default " + target.server);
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

void AddCacheMode(CLI::App& app, v1::CompileRequest& settings) {
  AddChoice<v1::CacheMode>(
      app, "--cache",
      {{"use", v1::CACHE_MODE_USE}, {"bypass", v1::CACHE_MODE_BYPASS}, {"refresh", v1::CACHE_MODE_REFRESH}},
      [&settings](v1::CacheMode mode) { settings.set_cache(mode); },
      "Whether the server may answer from its cache, leaves it alone, or replaces the entry")
      ->default_str("use");
}

void AddFlags(CLI::App& app, CompileCommand& command) {
  v1::CompileRequest& settings = command.settings;
  app.add_option("input", command.input, kInputHelp)->required()->type_name("FILE");
  app.add_option("-o,--output", command.output, "The result: .onnx, .ir or .dat")
      ->required()
      ->type_name("FILE");
  AddTarget(app, command.target);
  AddCompileOptions(app, *settings.mutable_options(), command.file_options);
  AddCacheMode(app, settings);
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
  AddFile(app, "--plan", command.plan, "Save the plan as JSON: order, streams and offsets");
  AddFile(app, "--executable", command.executable, kExecutableHelp);
  AddOutputFlags(app, command);
  app.add_flag("--details", command.details,
               "Also print every op, the rewrites that fired and each pass's time");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, ReportCommand& command) {
  AddFile(app, "input", command.input, "A model, as for compile, or a saved request")->required();
  CLI::App& outputs = *app.add_option_group("Outputs")->require_option(1, 2);
  AddFile(outputs, "-o,--output", command.output, "The page, as HTML");
  AddFile(outputs, "--trace", command.trace, "The schedule as JSON that Perfetto opens");
  AddTarget(app, command.target);
  AddCompileOptions(app, *command.settings.mutable_options(), command.file_options);
}

void AddFlags(CLI::App& app, PackCommand& command) {
  AddFile(app, "input", command.input, "A CSV file with the columns id, lower, upper and size")->required();
  AddFile(app, "-o,--output", command.output, "The same, with a column of offsets")->required();
  AddSize(app, "--capacity", command.capacity, "Any height up to this will do, and none above");
  app.add_option("--effort", command.effort,
                 "Millions of steps of work. By default 300, or 3000 with a capacity")
      ->check(CLI::Range(1, 1'000'000'000).description(""))
      ->type_name("N");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, ReplayCommand& command) {
  app.add_option("input", command.input, "A .replay.dat from a dump directory, or a saved request")
      ->required()
      ->type_name("FILE");
  AddTarget(app, command.target);
  AddFile(app, "--executable", command.executable, kExecutableHelp);
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, InspectCommand& command) {
  app.add_option("input", command.input, "A model, as for compile, or an executable")
      ->required()
      ->type_name("FILE");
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
  AddServerToAsk(app, command.target);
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
  app.add_option("--caller", command.caller, "Whose job, on a server with authentication")->type_name("NAME");
  app.add_option("--compare", command.compare, "Show where these two ranks first differ")
      ->delimiter(',')
      ->expected(2)
      ->allow_extra_args(false)
      ->type_name("RANK,RANK");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, PurgeCommand& command) {
  AddServer(app, command.target,
            "The server to purge. By default " + ServerOptions().listen + ", if it is there");
  app.add_flag("--local", command.local,
               "Remove only the traces that this user's jobs stored on this machine");
  AddJson(app, command.json);
}

void AddFlags(CLI::App& app, HealthCommand& command) {
  app.add_option("address", command.address, "The server's --metrics-listen")
      ->envname("GRAPHKILN_SERVE_METRICS_LISTEN")
      ->type_name("HOST:PORT")
      ->capture_default_str();
}

void AddFlags(CLI::App& app, BenchCommand& command) {
  CLI::Option* input = AddFile(app, "input", command.input, kInputHelp);
  AddServerToAsk(app, command.target);
  AddCount(app, "--nodes", command.nodes, 10'000'000, "Without an input: the length of a made-up chain")
      ->excludes(input);
  AddCount(app, "--graphs", command.graphs, 1'000'000'000,
           "How many distinct copies of the graph take turns");
  AddCacheMode(app, command.settings);
  AddText(app, "--module", command.settings.mutable_module(), "The job that the requests belong to");
  AddCount(app, "--concurrency", command.concurrency, 10'000, "The most calls at once");
  app.add_option("--rate", command.rate, "Calls a second. By default each starts when one has ended")
      ->check(CLI::Range(1e-3, 1e9).description(""))
      ->type_name("N");
  AddSeconds(app, "--duration", command.duration, 1, "How long calls are started for");
  app.add_flag("--health", command.health, "Make every second call a health check, to compare with");
  app.add_flag("--no-retry", command.no_retry, "Count a refusal, and do not try again");
  AddJson(app, command.json);
}

// Only a server runs it, so the help leaves it out.
void AddFlags(CLI::App& app, TrialCommand& command) {
  kernels::Toolchain& toolchain = command.settings.toolchain;
  app.group("");
  app.add_option("request", command.request)->required();
  app.add_option("memory", command.settings.memory_bytes);
  app.add_option("compiler", toolchain.c_compiler);
  AddSeconds(app, "compiler-timeout", toolchain.time_limit, 1, "");
  app.add_option("compiler-memory", toolchain.memory_limit);
  app.add_option("nvrtc", toolchain.nvrtc_library);
}

// CLI11 takes a leading zero to mean octal. Every number of a flag, a variable or a config file passes here.
void ReadNumbersAsDecimal(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    const std::string_view kind = std::string_view(type).substr(0, type.find_first_of(",: "));
    if (kind != "N" && kind != "SIZE" && kind != "SECONDS" && kind != "RANK" && !kind.ends_with("INT"))
      continue;
    option->transform([](std::string number) {
      RE2::Replace(&number, R"(^\s*([+-]?)0*(\d))", R"(\1\2)");
      return number;
    });
  }
}

// Or the next file or connection would get a closed stream's number, and what is printed would land in it.
void HoldClosedStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}
// main would be too late, since gRPC opens descriptors in its static initialisers.
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kFirstOfAll = &HoldClosedStandardStreams;

template <typename Command>
void AddCommand(CLI::App& app, const std::string& name, const std::string& summary,
                const std::string& example, Status& outcome) {
  const auto command = std::make_shared<Command>();
  CLI::App& subcommand = *app.add_subcommand(name, summary);
  subcommand.footer("Example:\n  graphkiln " + name + example);
  AddFlags(subcommand, *command);
  ReadNumbersAsDecimal(subcommand);
  subcommand.callback([command, &outcome] { outcome = Run(*command); });
}

int Main(int argc, char** argv) {
  CLI::App app("graphkiln optimises computation graphs, and plans their execution.", "graphkiln");
  app.set_version_flag("--version", "graphkiln " GRAPHKILN_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(34);
  Status outcome;
  AddCommand<CompileCommand>(app, "compile", "Optimise a model", " model.onnx -o optimised.onnx", outcome);
  AddCommand<ReportCommand>(app, "report", "Show a model's plan in one HTML page",
                            " model.onnx -o plan.html --bound batch=8", outcome);
  AddCommand<PackCommand>(app, "pack", "Give buffers their offsets in one arena",
                          " buffers.csv -o placed.csv", outcome);
  AddCommand<InspectCommand>(app, "inspect", "Count or search a model's ops, or print an executable",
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
  AddCommand<TrialCommand>(app, "trial", "See whether a request crashes", " request", outcome);
  AddCommand<PurgeCommand>(app, "purge", "Empty a server's cache, and this user's stored traces",
                           " --token-file operator.token", outcome);
  AddCommand<HealthCommand>(app, "health", "Succeed if a server is ready", "", outcome);
  AddCommand<BenchCommand>(app, "bench", "Put a server under load, and report how it answers",
                           " model.onnx --cache bypass --concurrency 8", outcome);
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
