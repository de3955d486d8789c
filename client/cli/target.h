#pragma once

#include <memory>

#include "client/cli/commands.h"

namespace graphkiln::cli {

// For a target that names a server.
StatusOr<client::Connection> Connect(const Target& target);

// The files of its credentials.
std::vector<FileUse> FilesReadFor(const Target& target);

StatusOr<std::unique_ptr<client::Backend>> OpenBackend(const Target& target);

}  // namespace graphkiln::cli
