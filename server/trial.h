// Tries a request in a process of its own, to see whether it crashes without crashing the server.
#pragma once

#include <stop_token>

#include "core/kernels/targets/compiler.h"

namespace graphkiln {

// What the process prints before it takes up the request. One that fails earlier says nothing about that.
inline constexpr std::string_view kTrialHasBegun = "the trial has begun\n";

struct TrialSettings {
  kernels::Toolchain toolchain;
  size_t memory_bytes = 0;
};

// It runs `graphkiln trial`. False also if that could not start, or was stopped.
bool CrashesOnTrial(std::string_view request, const TrialSettings& settings, const std::stop_token& stop);

}  // namespace graphkiln
