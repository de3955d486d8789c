#include <unistd.h>

#include <csignal>
#include <thread>

#include <spdlog/logger.h>

#include "client/cli/commands.h"
#include "server/crash_report.h"
#include "server/edge/library_logs.h"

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

  const std::shared_ptr<spdlog::logger> log = MakeLog(command.log_level, command.log_format);
  TakeOverLibraryLogs(log);
  Service service(command.service, log);
  const DumpName crash_file{.file =
                                DumpStem("graphkiln", "crash", NewRequestId()) + std::string(kOrderSuffix)};
  const CrashReport crash_report(service.work_in_progress(), command.log_format,
                                 service.dumps() != nullptr ? service.dumps()->PathOf(crash_file) : "");
  GK_ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Start(command.server, service));
  fmt::print("listening on {}\n", server->address());
  if (!server->metrics_address().empty())
    fmt::print("metrics on http://{}/metrics\n", server->metrics_address());
  std::fflush(stdout);
  log->info("serving on {} with {} threads", server->address(), command.server.pool.threads);

  if (command.stop_with_stdin) StopAtEndOfStdin();
  int received = 0;
  sigwait(&stop_signals, &received);
  ExitAtNextSignal(stop_signals);
  server->Withdraw();
  log->info("stopping: accepted requests will be answered, unless a second signal comes");
  std::this_thread::sleep_for(command.drain_delay);
  server.reset();
  service.FlushRecords();
  log->info("stopped");
  return OkStatus();
}

}  // namespace graphkiln::cli
