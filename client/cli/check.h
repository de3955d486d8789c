// --check: runs the Python package's verifier, which has ONNX Runtime.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace graphkiln::cli {

// Gives the verifier's last line if the two models agree, and otherwise all that it said.
StatusOr<std::string> VerifyWithPython(const std::filesystem::path& original,
                                       const std::filesystem::path& optimised,
                                       std::optional<double> tolerance);

}  // namespace graphkiln::cli
