// Short text files that people write by hand.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace graphkiln {

struct SettingsLine {
  size_t number = 0;  // From 1.
  std::string text;   // Without the spaces around it.
};

// The lines that are neither empty nor start with '#'. Any line ending will do, and so will a byte order
// mark.
StatusOr<std::vector<SettingsLine>> ReadSettingsFile(const std::filesystem::path& path);

}  // namespace graphkiln
