#include "core/base/workspace.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>
#include <thread>

namespace graphkiln {
namespace {

constexpr size_t kMostOutputBytes = size_t{16} << 20U;
constexpr std::chrono::milliseconds kPause(2);

// Waits for its input to end. It then leaves the group, so as to kill all of that before it removes the
// folder.
constexpr const char* kWatchdogScript =
    R"sh(read -r _; PATH=$PATH:/usr/bin:/bin; exec setsid /bin/sh -c 'kill -KILL "-$0"; rm -rf -- "$1"' $$ "$TMPDIR")sh";

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

struct Launch {
  std::vector<std::string> command;
  pid_t group = 0;  // 0 for a new one.
  int input = -1;   // None if negative.
  std::filesystem::path output = "/dev/null";
};

StatusOr<pid_t> Spawn(Launch launch, const std::filesystem::path& folder) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (launch.input >= 0) {
    posix_spawn_file_actions_adddup2(&files, launch.input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, launch.output.c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setpgroup(&settings, launch.group);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  std::vector<std::string> environment = {"TMPDIR=" + folder.native(), "PATH=" + SearchPath()};
  pid_t child = 0;
  errno = posix_spawnp(&child, launch.command[0].c_str(), &files, &settings, Pointers(launch.command).data(),
                       Pointers(environment).data());
  const Status started = errno == 0 ? OkStatus() : ErrnoError("cannot start " + launch.command[0]);
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  GK_RETURN_IF_ERROR(started);
  return child;
}

}  // namespace

std::string SearchPath() {
  const char* path = std::getenv("PATH");
  return path != nullptr ? path : "/usr/bin";
}

// The watchdog comes before the folder, so that at no instant is there a folder without one.
Status Workspace::Open() {
  std::error_code error;
  const std::filesystem::path parent = std::filesystem::temp_directory_path(error);
  if (error) return Internal("cannot make a temporary directory: {}", error.message());
  std::random_device random;
  folder_ = parent / fmt::format("graphkiln-{:08x}{:08x}", random(), random());

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError("cannot make a pipe");
  const FileDescriptor read_end(ends[0]);
  lifeline_ = FileDescriptor(ends[1]);
  GK_ASSIGN_OR_RETURN(
      watchdog_, Spawn({.command = {"/bin/sh", "-c", kWatchdogScript}, .input = read_end.get()}, folder_));
  return mkdir(folder_.c_str(), S_IRWXU) == 0 ? OkStatus() : ErrnoError("cannot make a temporary directory");
}

Workspace::~Workspace() {
  if (watchdog_ == 0) return;
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);  // While the watchdog could still finish the job.
  kill(-watchdog_, SIGKILL);
  waitpid(watchdog_, nullptr, 0);
  if (running_ == 0) return;
  kill(running_, SIGKILL);  // It may have left the group.
  waitpid(running_, nullptr, 0);
  std::filesystem::remove_all(folder_, ignored);  // It may have been writing.
}

StatusOr<bool> Workspace::Run(std::vector<std::string> command, std::chrono::seconds limit,
                              const std::stop_token& stop) {
  GK_ASSIGN_OR_RETURN(
      running_,
      Spawn({.command = std::move(command), .group = watchdog_, .output = folder_ / "log"}, folder_));
  const auto deadline = std::chrono::steady_clock::now() + limit;
  int status = -1;
  while (waitpid(running_, &status, WNOHANG) == 0) {
    GK_RETURN_IF_ERROR(CheckStop(stop));
    if (std::chrono::steady_clock::now() >= deadline)
      return absl::DeadlineExceededError(fmt::format("its limit of {} s", limit.count()));
    std::this_thread::sleep_for(kPause);
  }
  running_ = 0;
  return status == 0;
}

std::string Workspace::Output() const { return ReadFile(folder_ / "log", kMostOutputBytes).value_or(""); }

}  // namespace graphkiln
