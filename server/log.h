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
// The same, but it drops lines rather than wait for its reader, and says how many once that is back.
std::shared_ptr<spdlog::logger> MakeNonBlockingLog(const std::string& level, LogFormat format);

size_t DroppedLines(const spdlog::logger& log);

}  // namespace graphkiln
