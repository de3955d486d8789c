// A cached result as a file: a line with the format's version, a checksum, then each part after its length.
#pragma once

#include <optional>

#include "server/parts/cache_types.h"

namespace graphkiln {

// The checksum covers the file's name too, so that an entry under another's name counts as damaged.
std::string EncodeCacheEntry(std::string_view name, const CachedResult& result);
std::optional<CachedResult> DecodeCacheEntry(std::string_view name, std::string_view bytes);

}  // namespace graphkiln
