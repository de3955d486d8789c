// Keeps a command from writing over a file that it reads, or from writing two things to one file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace graphkiln {

struct FileUse {
  std::string role;            // For messages, such as "the input" or "--plan".
  std::filesystem::path path;  // Empty if the command does without it.
};

struct FileUses {
  std::vector<FileUse> reads;
  std::vector<FileUse> writes;
};

// Whether they lead to one regular file, or will once it is written, through links of either kind.
bool IsSameFile(const std::filesystem::path& one, const std::filesystem::path& other);

// Fails if a file that is written has another use too. A device or a pipe may have many.
Status CheckOverwrites(const FileUses& uses);

}  // namespace graphkiln
