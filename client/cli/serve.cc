#include <unistd.h>

#include <csignal>
#include <thread>

#include <spdlog/logger.h>

#include "client/cli/commands.h"
#include "server/crash_report.h"
#include "server/edge/library_logs.h"

namespace graphkiln::cli {

namespace {

// A pipe ends with its writer, however that dies.
void StopAtEndOfStdin() {
  std::thread([] {
    for (char ignored = 0; read(STDIN_FILENO, &ignored, 1) > 0;) {
    }
    kill(getpid(), SIGTERM);
  }).detach();
}

}  // namespace

Status Run(const ServeCommand& command) {
  if (command.service.dump_dir.empty() &&
      command.service.record_mode.value_or(RecordMode::kOff) != RecordMode::kOff) {
    return Invalid("--record needs --dump-dir to export to");
  }
  // Blocked before any thread starts, so that only the wait below receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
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
  pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  server->Withdraw();
  log->info("stopping: accepted requests will be answered, unless a second signal comes");
  std::this_thread::sleep_for(command.drain_delay);
  server.reset();
  service.FlushRecords();
  log->info("stopped");
  return OkStatus();
}

}  // namespace graphkiln::cli
