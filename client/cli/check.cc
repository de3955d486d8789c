#include "client/cli/check.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "core/base/files.h"

namespace graphkiln::cli {
namespace {

// A wheel puts the program into an environment's bin, beside the interpreter that has the package.
std::string FindPython() {
  if (const char* named = std::getenv("GRAPHKILN_PYTHON"); named != nullptr && *named != '\0') return named;
  std::error_code error;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / "python3";
  return !error && access(beside.c_str(), X_OK) == 0 ? beside.native() : "python3";
}

struct Finished {
  int wait_status = 0;
  std::string output;  // Of both streams.
};

StatusOr<pid_t> Start(std::vector<std::string> command, int output) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  errno = error;
  if (error != 0) return ErrnoError("cannot start " + Cite(command[0]));
  return child;
}

StatusOr<Finished> RunToEnd(std::vector<std::string> command) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError("cannot make a pipe");
  const FileDescriptor reading(ends[0]);
  GK_ASSIGN_OR_RETURN(const pid_t child, Start(std::move(command), FileDescriptor(ends[1]).get()));
  Finished finished;
  std::array<char, 4096> buffer = {};
  for (ssize_t count = 0; (count = read(reading.get(), buffer.data(), buffer.size())) != 0;) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) finished.output.append(buffer.data(), count);
  }
  while (waitpid(child, &finished.wait_status, 0) < 0) {
    if (errno != EINTR) return ErrnoError("cannot wait for the verifier");
  }
  return finished;
}

}  // namespace

StatusOr<std::string> VerifyWithPython(const std::filesystem::path& original,
                                       const std::filesystem::path& optimised,
                                       std::optional<double> tolerance) {
  constexpr std::string_view kAdvice =
      "Install graphkiln[verify], or name a Python that has it in GRAPHKILN_PYTHON";
  const std::string python = FindPython();
  const std::string before = std::filesystem::absolute(original);
  const std::string after = std::filesystem::absolute(optimised);
  // With -m, Python would import from the working directory, which may be a stranger's download.
  constexpr const char* kProgram =
      "import sys; sys.path[:] = filter(None, sys.path); from graphkiln.__main__ import main; "
      "sys.exit(main())";
  std::vector<std::string> command = {python, "-c", kProgram, "verify", before, after};
  if (tolerance) command.push_back(fmt::format("--tolerance={}", *tolerance));
  const StatusOr<Finished> finished = RunToEnd(std::move(command));
  if (!finished.ok()) return Invalid("--check: {}. {}", Message(finished.status()), kAdvice);

  // The drafts' names mean nothing to the reader, and are gone by then.
  std::string said = absl::StrReplaceAll(finished->output, {{after, "the optimised model"}});
  if (IsPartialFileName(original.filename().native())) absl::StrReplaceAll({{before, "the original"}}, &said);
  absl::StripAsciiWhitespace(&said);
  if (finished->wait_status == 0) return said.substr(said.rfind('\n') + 1);
  if (const size_t missing = said.find("No module named"); missing != std::string::npos)
    return Invalid("--check: {}. {}", said.substr(missing), kAdvice);
  if (WIFSIGNALED(finished->wait_status))
    said += fmt::format("{}the verifier was ended by signal {}", said.empty() ? "" : "\n",
                        WTERMSIG(finished->wait_status));
  return Invalid("--check failed, so nothing was written:\n{}", said);
}

}  // namespace graphkiln::cli
