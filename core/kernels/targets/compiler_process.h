// What every kernel compiler that is a program needs.
#pragma once

#include "core/base/workspace.h"
#include "core/kernels/targets/compiler.h"

namespace graphkiln::kernels {

inline constexpr size_t kMostBinaryBytes = size_t{16} << 20U;

// Of time and memory. `compiler` names it in an error.
Status RunWithinLimits(std::string_view compiler, const Toolchain& toolchain,
                       std::vector<std::string> command, Workspace& workspace, const std::stop_token& stop);

// Changes when the file is replaced. Empty if there is none.
std::string StampOf(const std::filesystem::path& file);

}  // namespace graphkiln::kernels
