#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <grpc/grpc.h>
#include <spdlog/logger.h>

#include "client/cli/commands.h"
#include "core/base/build_name.h"
#include "server/crash_report.h"
#include "server/edge/library_logs.h"
#include "server/edge/memory_division.h"
#include "server/line_writer.h"

namespace graphkiln::cli {

namespace {

constexpr int kEndOfStdin = SIGUSR1;

// Called before any thread starts, so that only sigwait receives them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal_number : {SIGTERM, SIGINT, kEndOfStdin}) sigaddset(&signals, signal_number);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);  // As nohup leaves it.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Each connection takes one, and the usual soft limit of 1,024 only protects programs that call select.
void RaiseLimitOnOpenFiles() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// A pipe ends with its writer, however that dies.
void StopAtEndOfStdin() {
  std::thread([] {
    for (char ignored = 0; read(STDIN_FILENO, &ignored, 1) > 0;) {
    }
    kill(getpid(), kEndOfStdin);
  }).detach();
}

// The default action would not do, since a container's first process has none.
void ExitAtNextSignal(sigset_t signals) {
  sigdelset(&signals, kEndOfStdin);
  sigdelset(&signals, SIGHUP);
  std::thread([signals] {
    int received = 0;
    sigwait(&signals, &received);
    _exit(128 + received);
  }).detach();
}

}  // namespace

Status Run(const ServeCommand& command) {
  if (command.service.dump_dir.empty() &&
      command.service.record_mode.value_or(RecordMode::kOff) != RecordMode::kOff) {
    return Invalid("--record needs --dump-dir to export to");
  }
  const sigset_t stop_signals = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  RaiseLimitOnOpenFiles();

  const std::shared_ptr<spdlog::logger> log = MakeNonBlockingLog(command.log_level, command.log_format);
  const absl::Cleanup flush = [&] { log->flush(); };
  TakeOverLibraryLogs(log);
  grpc_init();  // Never undone: after a write that had to wait, gRPC takes ten seconds to shut down.
  GK_ASSIGN_OR_RETURN(std::unique_ptr<SharedStore> store, SharedStore::Open(command.store));
  ServerOptions server_options = command.server;
  ServiceOptions service_options = command.service;
  DivideMemory(server_options, service_options, *log);
  // A private server is killed with its job, which is no request's fault.
  service_options.admission.quarantines = server_options.listen != "private";
  Service service(service_options, log, std::move(store));
  const DumpName crash_file{.file =
                                DumpStem("graphkiln", "crash", NewRequestId()) + std::string(kOrderSuffix)};
  const CrashReport crash_report(service.work_in_progress(), command.log_format,
                                 service.dumps() != nullptr ? service.dumps()->PathOf(crash_file) : "");
  GK_ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Start(server_options, service));
  LineWriter output(STDOUT_FILENO);
  output.Write(fmt::format("listening on {}\n", server->address()));
  if (!server->metrics_address().empty())
    output.Write(fmt::format("metrics on http://{}/metrics\n", server->metrics_address()));
  output.Flush();  // So that they come before the log, where both go to one place.
  log->info("serving on {} with {} threads and {} MiB for compiles, as {}", server->address(),
            server_options.pool.threads, service_options.admission.memory_bytes >> 20U, BuildName());

  if (command.stop_with_stdin) StopAtEndOfStdin();
  int received = 0;
  sigwait(&stop_signals, &received);
  ExitAtNextSignal(stop_signals);
  server->Withdraw();
  service.quarantine().StopNoting();
  log->info("stopping: accepted requests will be answered, unless a second signal comes");
  std::this_thread::sleep_for(command.drain_delay);
  server.reset();
  service.FlushRecords();
  log->info("stopped");
  return OkStatus();
}

}  // namespace graphkiln::cli
