#pragma once

#include <string>
#include <string_view>

namespace graphkiln {

inline constexpr size_t kDigestLength = 64;

// SHA-256, in lower-case hex.
std::string Digest(std::string_view bytes);

}  // namespace graphkiln
