// The process in which a server tries a suspect request. It succeeds if it lives, whatever the answer.
#include <fstream>

#include "client/cli/commands.h"
#include "core/base/files.h"

namespace graphkiln::cli {

Status Run(const TrialCommand& command) {
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // If memory runs out, this goes before the server.
  GK_ASSIGN_OR_RETURN(const Bytes request, Bytes::MapFile(command.request));
  // A request may ask to have its graphs saved.
  Service service({.dump_dir = command.request + ".dumps",
                   .record_mode = RecordMode::kOff,
                   .max_nodes = UINT32_MAX,
                   .admission = {.memory_bytes = command.settings.memory_bytes},
                   .toolchain = command.settings.toolchain},
                  MakeLog("off"));
  fmt::print("{}", kTrialHasBegun);
  std::fflush(stdout);
  service.Compile(request.view()).IgnoreError();
  return OkStatus();
}

}  // namespace graphkiln::cli
