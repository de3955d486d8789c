// Buffers as CSV, in MiniMalloc's columns: id, lower, upper and size.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/plan/packing/packer.h"

namespace graphkiln {

inline constexpr size_t kMaxBufferTableBytes = size_t{64} << 20U;

struct BufferTable {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;  // With the columns that mean nothing to us.
  std::vector<packing::Buffer> buffers;
};

// The columns may come in any order and letter case, apart by commas, semicolons or tabs, and below a title.
// An error names the line.
StatusOr<BufferTable> ParseBufferTable(std::string_view text);

// With commas, and a last column of offsets.
std::string FormatBufferTable(const BufferTable& table, std::span<const int64_t> offsets);

}  // namespace graphkiln
