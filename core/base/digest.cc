#include "core/base/digest.h"

#include <array>

#include <absl/strings/escaping.h>
#include <openssl/sha.h>

namespace graphkiln {

std::string Digest(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return absl::BytesToHexString({digest.data(), digest.size()});
}

}  // namespace graphkiln
