// Bearer tokens, one on each line, as "NAME TOKEN" or "TOKEN".
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace graphkiln {

struct NamedToken {
  std::string name;  // Empty if the line has none.
  size_t line = 0;
  std::string token;
};

// An error names the file and the line, and never shows what is on it.
StatusOr<std::vector<NamedToken>> ReadTokenFile(const std::filesystem::path& path);

}  // namespace graphkiln
