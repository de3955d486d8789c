// The server's log: one line for each event, on standard error.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <spdlog/fwd.h>

namespace graphkiln {

enum class LogFormat : uint8_t { kText, kJson };

// `level` is one of spdlog's names. A clone's name is the id of the request that its lines are about.
std::shared_ptr<spdlog::logger> MakeLog(const std::string& level, LogFormat format = LogFormat::kText);

}  // namespace graphkiln
