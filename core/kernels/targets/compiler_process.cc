#include "core/kernels/targets/compiler_process.h"

#include <sys/stat.h>

#include <absl/strings/ascii.h>

#include "core/base/text.h"

namespace graphkiln::kernels {

Status RunWithinLimits(std::string_view compiler, const Toolchain& toolchain,
                       std::vector<std::string> command, Workspace& workspace, const std::stop_token& stop) {
  constexpr size_t kMostComplaint = 300;
  command.insert(command.begin(),
                 {"prlimit", fmt::format("--as={}", toolchain.memory_limit), "--core=0", "--"});
  const StatusOr<bool> succeeded = workspace.Run(std::move(command), toolchain.time_limit, stop);
  if (absl::IsDeadlineExceeded(succeeded.status()))
    return Internal("{} went over {}", compiler, Message(succeeded.status()));
  if (!succeeded.ok() || *succeeded) return succeeded.status();
  std::string complaint = workspace.Output();
  absl::StripAsciiWhitespace(&complaint);
  return Internal("{} failed: {}", compiler, Quote(Shorten(complaint, kMostComplaint)));
}

std::string StampOf(const std::filesystem::path& file) {
  struct stat info = {};
  if (stat(file.c_str(), &info) != 0) return "";
  return fmt::format("{} {} {} {}.{}", info.st_dev, info.st_ino, info.st_size, info.st_ctim.tv_sec,
                     info.st_ctim.tv_nsec);
}

}  // namespace graphkiln::kernels
