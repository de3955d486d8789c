#include <unistd.h>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <re2/re2.h>

#include "client/cli/flags.h"
#include "core/base/files.h"
#include "core/base/settings_file.h"
#include "server/parts/machine_limits.h"

namespace graphkiln::cli {
namespace {

constexpr const char* kVariablePrefix = "GRAPHKILN_SERVE_";

void AddNetworkFlags(CLI::App& app, ServerOptions& server) {
  app.option_defaults()->group("Network");
  app.add_option("--listen", server.listen,
                 "The gRPC address. Port 0 takes a free one. Or private, for a socket of this user alone")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--metrics-listen", server.metrics_listen,
                 "The address of /metrics, /healthz and /readyz. Or off")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  SecurityOptions& security = server.security;
  AddFile(app, "--tls-cert", security.tls_cert, "The server's certificate chain, in PEM format");
  AddFile(app, "--tls-key", security.tls_key, "Its private key");
  AddFile(app, "--tls-client-ca", security.tls_client_ca,
          "Clients need a certificate from these authorities");
  AddFile(app, "--token-file", security.token_file,
          "Callers need one of these tokens: NAME TOKEN on each line");
  AddFile(app, "--operator-token-file", security.operator_token_file,
          "Tokens that may also purge, and read all records");
  // A shell variable that is not set must not turn a guard off.
  for (CLI::Option* file : app.get_options([](CLI::Option* each) { return each->get_type_name() == "FILE"; }))
    file->check([](const std::string& path) { return path.empty() ? "the file's name is empty" : ""; });
  app.add_option("--operator-cert-names", security.operator_cert_names,
                 "Client certificates that may do the same")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAME,...");
  app.add_flag("--allow-unauthenticated", security.allow_unauthenticated,
               "Listen beyond loopback with neither tokens nor client certificates");
}

void AddLoadFlags(CLI::App& app, ServerOptions& server, ServiceOptions& service) {
  app.option_defaults()->group("Load");
  server.pool.threads = std::min(UsableCores(), kMaxThreads);
  AddCount(app, "--threads", server.pool.threads, kMaxThreads, "How many compiles run at once");
  server.max_memory_bytes = UsableMemory();
  AddSize(app, "--max-memory-bytes", server.max_memory_bytes,
          "Memory for the whole server. By default its cgroup's limit, or the machine's")
      ->check(CLI::Range(size_t{64} << 20U, size_t{1} << 50U).description(""));
  AddCount(app, "--max-queue", server.pool.queue.requests, 65536, "How many may wait");
  AddSize(app, "--max-queue-bytes", server.pool.queue.bytes, "Their size in all")->default_str("1GiB");
  AddSize(app, "--max-request-bytes", server.max_request_bytes, "The largest request")
      ->check(CLI::Range(size_t{1}, size_t{INT_MAX}).description(""))
      ->default_str("512MiB");
  AddCount(app, "--max-nodes", service.max_nodes, 1'000'000'000, "The largest graph");
  AddSize(app, "--jobs-max-bytes", service.jobs.max_bytes, "Memory for the rank reports of all jobs")
      ->default_str("256MiB");
  AddSeconds(app, "--job-expiry", service.jobs.expiry, 1,
             "How long a job's reports are held after its last call");
  AddCount(app, "--max-held-calls", service.jobs.max_held_calls, size_t{1} << 24U,
           "How many ranks may hold a call open for their verdict");
}

void AddStorageFlags(CLI::App& app, ServiceOptions& service) {
  app.option_defaults()->group("Storage");
  AddSize(app, "--memory-cache-max-bytes", service.memory_cache_max_bytes, "Memory for results")
      ->default_str("256MiB");
  app.add_option("--cache-dir", service.cache_dir, "Where results are kept across restarts")
      ->type_name("DIR");
  AddSize(app, "--cache-max-bytes", service.cache_max_bytes, "Past this, the least recently used are deleted")
      ->default_str("4GiB");
  app.add_option("--no-uploads-from", service.no_uploads_from, "Callers whose jobs share no traces")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAME,...");
  app.add_option("--dump-dir", service.dump_dir, "Where execution orders, saved graphs and reproducers go")
      ->type_name("DIR");
  AddSize(app, "--dump-max-bytes", service.dump_max_bytes, "Past this, the oldest dumps are deleted")
      ->default_str("1GiB");
  AddChoice<RecordMode>(
      app, "--record",
      {{"off", RecordMode::kOff}, {"on-failure", RecordMode::kOnFailure}, {"always", RecordMode::kAlways}},
      [&service](RecordMode mode) { service.record_mode = mode; },
      "When the flight recorder exports. With --dump-dir, always by default");
  AddSize(app, "--record-max-bytes", service.record_max_bytes, "The flight recorder's memory")
      ->default_str("64MiB");
}

void AddSharedStoreFlags(CLI::App& app, StoreOptions& store) {
  app.option_defaults()->group("Shared store");
  app.add_option("--cache-url", store.url,
                 "The Redis or Valkey that all replicas share. rediss:// is for TLS")
      ->type_name("redis://HOST:PORT");
  AddFile(app, "--cache-secret-file", store.secret_file, "Seals its entries. Only the replicas have it");
  AddFile(app, "--cache-password-file", store.password_file, "The store's password");
  AddFile(app, "--cache-tls-ca", store.tls_ca, "Trust these authorities for it, and not the system's");
  AddFile(app, "--cache-tls-cert", store.tls_cert, "A certificate chain, for a store that asks for one");
  AddFile(app, "--cache-tls-key", store.tls_key, "Its private key");
  AddCount(app, "--cache-timeout-ms", store.timeout_ms, 60'000, "A later answer of the store's is a miss");
}

void AddKernelFlags(CLI::App& app, ServiceOptions& service) {
  app.option_defaults()->group("Kernels");
  app.add_option("--kernel-compiler", service.toolchain.c_compiler, "The C compiler for fused kernels")
      ->type_name("PROGRAM")
      ->capture_default_str();
  app.add_option("--nvrtc-library", service.toolchain.nvrtc_library,
                 "NVIDIA's libnvrtc.so, for the GPU targets")
      ->type_name("PATH");
  AddSeconds(app, "--kernel-timeout", service.toolchain.time_limit, 1,
             "How long either may take for one kernel");
  AddSize(app, "--kernel-compiler-max-bytes", service.toolchain.memory_limit, "Its address space")
      ->default_str("1GiB");
  AddSize(app, "--kernel-cache-max-bytes", service.kernel_cache_max_bytes, "Memory for compiled kernels")
      ->default_str("64MiB");
}

void AddProcessFlags(CLI::App& app, ServeCommand& command) {
  app.option_defaults()->group("Process");
  app.add_option("--log-level", command.log_level, "The least that is logged, to standard error")
      ->transform(CLI::IsMember({"info", "warning", "off"}, CLI::ignore_case))
      ->type_name("")
      ->capture_default_str();
  AddChoice<LogFormat>(
      app, "--log-format", {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
      [&command](LogFormat format) { command.log_format = format; }, "The form of each line")
      ->default_str("text");
  AddSeconds(app, "--drain-delay", command.drain_delay, 0,
             "How long calls are still accepted after SIGTERM, while a proxy notices");
  app.add_flag("--stop-with-stdin", command.stop_with_stdin,
               "Also stop when standard input ends, as it does when a parent process dies");
}

Status ApplySetting(CLI::App& app, const std::string& line, std::set<const CLI::Option*>& seen) {
  static const RE2 kSetting(
      R"re((?:--)?([\w-]+)\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|([^"'#].*?)?)(?:\s+[#;].*)?)re");
  std::string key;
  std::array<std::string, 3> spellings;
  const std::string plain = absl::StrReplaceAll(line, {{"“", "\""}, {"”", "\""}});
  if (!RE2::FullMatch(plain, kSetting, &key, spellings.data(), &spellings[1], &spellings[2]))
    return Invalid("expected NAME = VALUE, or a comment after #");
  const std::string value = spellings[0] + spellings[1] + spellings[2];
  if (value.starts_with('~')) return Invalid("only a shell knows what ~ means; write the path in full");
  absl::AsciiStrToLower(&key);
  std::ranges::replace(key, '_', '-');
  std::vector<std::string_view> names;
  for (CLI::Option* option : app.get_options([](CLI::Option* each) { return each->get_configurable(); })) {
    if (names.emplace_back(option->get_single_name()) != key) continue;
    if (!seen.insert(option).second) return Invalid("{} is set twice", key);
    if (option->count() > 0) return OkStatus();
    try {
      option->add_result(value)->run_callback();
    } catch (const CLI::ParseError& error) {
      return Invalid("{}", Escape(error.what()));
    }
    return OkStatus();
  }
  return Invalid("there is no setting named {}; did you mean {}?", Cite(key), Quote(Nearest(key, names)));
}

// CLI11's own reader lets the file beat the environment, and splits a path at a space or a '#'.
Status ApplyConfigFile(CLI::App& app, const std::string& path) {
  GK_ASSIGN_OR_RETURN(const std::vector<SettingsLine> lines, ReadSettingsFile(path));
  std::set<const CLI::Option*> seen;
  for (const auto& [number, text] : lines) {
    if (absl::AsciiStrToLower(text) == "[serve]") continue;
    GK_RETURN_IF_ERROR(At(fmt::format("line {}", number), ApplySetting(app, text, seen)));
  }
  return OkStatus();
}

// A misspelt variable would otherwise leave its setting, which may be a guard, off in silence.
void RefuseUnknownVariables(const CLI::App& app) {
  // Kubernetes sets these in every pod, if a service's name starts with graphkiln-serve.
  static const RE2 kServiceLink(R"(_SERVICE_(HOST|PORT\w*)=|_PORT=\w+://|_PORT_\d+_)");
  std::vector<std::string> known;
  for (const CLI::Option* option : app.get_options()) known.push_back(option->get_envname());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('='));
    if (!name.starts_with(kVariablePrefix) || std::ranges::count(known, name) > 0 ||
        RE2::PartialMatch(*entry, kServiceLink))
      continue;
    const std::vector<std::string_view> names(known.begin(), known.end());
    throw CLI::ConfigError(fmt::format("the environment has {}, which is no setting; did you mean {}?",
                                       Cite(name), Quote(Nearest(name, names))));
  }
}

}  // namespace

void AddFlags(CLI::App& app, ServeCommand& command) {
  AddNetworkFlags(app, command.server);
  AddLoadFlags(app, command.server, command.service);
  AddStorageFlags(app, command.service);
  AddSharedStoreFlags(app, command.store);
  AddKernelFlags(app, command.service);
  AddProcessFlags(app, command);
  // Added last, so that it runs once the other options have theirs.
  app.add_option_function<std::string>(
         "--config",
         [&app](const std::string& path) {
           if (const Status applied = AtFile(path, ApplyConfigFile(app, path)); !applied.ok())
             throw CLI::ConfigError(std::string(Message(applied)));
         },
         "NAME = VALUE on each line, for what neither a flag nor the environment sets")
      ->type_name("FILE")
      ->configurable(false);
  for (CLI::Option* option : app.get_options([&](CLI::Option* each) { return each != app.get_help_ptr(); }))
    ReadFromEnvironment(*option, kVariablePrefix);
  app.preparse_callback([&app](size_t /*arguments*/) { RefuseUnknownVariables(app); });
}

}  // namespace graphkiln::cli
