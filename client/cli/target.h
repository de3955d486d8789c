#pragma once

#include <memory>

#include "client/cli/commands.h"

namespace graphkiln::cli {

// For a target that names a server.
client::Connection Connect(const Target& target);

StatusOr<std::unique_ptr<client::Backend>> OpenBackend(const Target& target);

// To standard error. `level` is one of spdlog's names.
std::shared_ptr<spdlog::logger> MakeLog(const std::string& level);

}  // namespace graphkiln::cli
