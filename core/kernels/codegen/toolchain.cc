#include "core/kernels/codegen/toolchain.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>

#include "core/base/files.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostLibraryBytes = size_t{16} << 20U;
constexpr size_t kMostComplaint = 300;
constexpr std::chrono::milliseconds kPause(2);

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// In a process group of its own, so that its helpers can be ended with it. It gets none of our files or
// secrets.
StatusOr<pid_t> Spawn(std::vector<std::string> command, const std::filesystem::path& folder) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (folder / "log").c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  const char* path = std::getenv("PATH");
  std::vector<std::string> environment = {"TMPDIR=" + folder.native(),
                                          fmt::format("PATH={}", path ? path : "/usr/bin")};
  pid_t child = 0;
  errno = posix_spawnp(&child, command[0].c_str(), &files, &settings, Pointers(command).data(),
                       Pointers(environment).data());
  const Status started = errno == 0 ? OkStatus() : ErrnoError("cannot start " + command[0]);
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  GK_RETURN_IF_ERROR(started);
  return child;
}

StatusOr<int> Await(pid_t child, std::chrono::seconds limit, const std::stop_token& stop) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  int status = -1;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (stop.stop_requested() || std::chrono::steady_clock::now() >= deadline) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      GK_RETURN_IF_ERROR(CheckStop(stop));
      return Internal("the C compiler went over its limit of {} s", limit.count());
    }
    std::this_thread::sleep_for(kPause);
  }
  return status;
}

}  // namespace

StatusOr<std::string> CompileSource(const Toolchain& toolchain, std::string_view source, const Target& target,
                                    const std::stop_token& stop) {
  GK_RETURN_IF_ERROR(CheckStop(stop));
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "graphkiln-XXXXXX";
  if (error || mkdtemp(name.data()) == nullptr) return ErrnoError("cannot make a temporary directory");
  const std::filesystem::path folder = name;
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder, error); };
  GK_RETURN_IF_ERROR(WriteFile(folder / "kernel.c", source));

  // With contraction, a value that the backward pass computes again could differ from the first.
  GK_ASSIGN_OR_RETURN(const pid_t child, Spawn({"prlimit",
                                                fmt::format("--as={}", toolchain.memory_limit),
                                                "--core=0",
                                                "--",
                                                toolchain.compiler,
                                                "-O2",
                                                fmt::format("-march={}", target.name),
                                                "-ffp-contract=off",
                                                "-fno-math-errno",
                                                "-w",
                                                "-pipe",
                                                "-fPIC",
                                                "-shared",
                                                "-nostartfiles",
                                                "-s",
                                                folder / "kernel.c",
                                                "-o",
                                                folder / "kernel.so",
                                                "-Wl,--as-needed",
                                                "-lmvec",
                                                "-lm"},
                                               folder));
  GK_ASSIGN_OR_RETURN(const int status, Await(child, toolchain.time_limit, stop));
  if (status == 0) return ReadFile(folder / "kernel.so", kMostLibraryBytes);
  std::string complaint = ReadFile(folder / "log", kMostLibraryBytes).value_or("");
  absl::StripAsciiWhitespace(&complaint);
  return Internal("the C compiler failed: {}", Quote(Shorten(complaint, kMostComplaint)));
}

}  // namespace graphkiln::kernels
