#include "server/trial.h"

#include "core/base/workspace.h"

namespace graphkiln {

bool CrashesOnTrial(std::string_view request, const TrialSettings& settings, const std::stop_token& stop) {
  Workspace workspace;
  if (!workspace.Open().ok()) return false;
  const std::filesystem::path file = workspace.folder() / "request";
  if (!WriteFile(file, request).ok()) return false;
  const kernels::Toolchain& toolchain = settings.toolchain;
  const StatusOr<bool> lived =
      workspace.Run({"/proc/self/exe", "trial", "--", file, std::to_string(settings.memory_bytes),
                     toolchain.c_compiler, std::to_string(toolchain.time_limit.count()),
                     std::to_string(toolchain.memory_limit), toolchain.nvrtc_library},
                    std::chrono::days(1), stop);
  return !lived.value_or(true) && workspace.Output().starts_with(kTrialHasBegun);
}

}  // namespace graphkiln
