#pragma once

#include <memory>

#include <spdlog/fwd.h>

namespace graphkiln {

// Once, for the whole process: what gRPC and Protobuf would print in formats of their own becomes a warning
// in `log`.
void TakeOverLibraryLogs(std::shared_ptr<spdlog::logger> log);

}  // namespace graphkiln
