// Each takes any bytes as far through graphkiln as they go. It gives OK or a refusal, and INTERNAL for a
// fault.
#pragma once

#include <string_view>

#include "core/base/status.h"

namespace graphkiln::fuzz {

Status Onnx(std::string_view bytes);
Status Text(std::string_view bytes);
Status Request(std::string_view bytes);
// The bytes are what follows the checksum, which is then made right.
Status CacheEntry(std::string_view bytes);
// Any .dat file. A rank's reports may follow each other.
Status Record(std::string_view bytes);
Status Csv(std::string_view bytes);

}  // namespace graphkiln::fuzz
