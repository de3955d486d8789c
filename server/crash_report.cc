#include "server/crash_report.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <utility>

#include <fmt/core.h>

namespace graphkiln {
namespace {

constexpr std::array kFatalSignals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS, SIGQUIT};

constexpr unsigned kReportSeconds = 1;

std::atomic<const CrashReport*> current_report;
std::atomic<int> fatal_signal;

// Formats on the stack, since the heap may be what is broken.
template <typename... Args>
void WriteLine(int descriptor, fmt::format_string<Args...> format, Args&&... args) {
  std::array<char, 512> line{};
  const char* end = fmt::format_to_n(line.data(), line.size(), format, std::forward<Args>(args)...).out;
  std::ignore = write(descriptor, line.data(), end - line.data());
}

void Unblock(int signal_number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal_number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

[[noreturn]] void DieOf(int signal_number) {
  std::signal(signal_number, SIG_DFL);
  Unblock(signal_number);
  std::raise(signal_number);
  _exit(128 + signal_number);  // A container's first process outlives a signal that it sends itself.
}

}  // namespace

CrashReport::CrashReport(const WorkInProgress& work, LogFormat format, std::string file)
    : work_(work), format_(format), file_(std::move(file)) {
  current_report = this;
  for (const int signal_number : kFatalSignals) std::signal(signal_number, Handle);
}

CrashReport::~CrashReport() {
  for (const int signal_number : kFatalSignals) std::signal(signal_number, SIG_DFL);
}

void CrashReport::Handle(int signal_number) {
  const CrashReport* report = current_report.exchange(nullptr);
  if (report == nullptr) {
    sleep(kReportSeconds);  // Another thread is writing the report.
    DieOf(signal_number);
  }
  // Nobody may be reading standard error, so the file comes first, and an alarm ends the wait.
  fatal_signal = signal_number;
  std::signal(SIGALRM, [](int) { DieOf(fatal_signal); });
  Unblock(SIGALRM);
  alarm(kReportSeconds);
  const auto tell = [&](int descriptor, std::string_view prefix, LogFormat format) {
    const auto say = [&](std::string_view id, std::string_view what, std::string_view stem) {
      if (format == LogFormat::kText) {
        WriteLine(descriptor, "{}fatal signal {}{}{}\n", prefix, signal_number, what, stem);
      } else {
        WriteLine(descriptor,
                  "{{\"level\":\"critical\",\"message\":\"fatal signal {}{}{}\",\"request_id\":\"{}\"}}\n",
                  signal_number, what, stem, id);
      }
    };
    say("", "", "");
    report->work_.ForEach(
        [&](std::string_view stem) { say(stem.substr(stem.rfind('-') + 1), " while compiling ", stem); });
  };
  tell(open(report->file_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR), "", LogFormat::kText);
  tell(STDERR_FILENO, "critical ", report->format_);
  DieOf(signal_number);
}

}  // namespace graphkiln
