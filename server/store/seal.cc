#include "server/store/seal.h"

#include <array>
#include <new>

#include <absl/strings/escaping.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "core/base/digest.h"

namespace graphkiln {

Seal::Seal(std::string secret)
    : secret_(std::move(secret)), prefix_(fmt::format("graphkiln:1:{:.8}:", Sign("prefix"))) {}

std::string Seal::Name(std::string_view kind, std::string_view subject) const {
  return fmt::format("{}{}:{}", prefix_, kind, Sign(fmt::format("name {}", subject)));
}

std::string Seal::Close(std::string_view name, std::string content) const {
  content += TagOf(name, content);
  return content;
}

std::optional<std::string> Seal::Open(std::string_view name, std::string value) const {
  if (value.size() < kDigestLength) return std::nullopt;
  const size_t size = value.size() - kDigestLength;
  const std::string tag = TagOf(name, std::string_view(value).substr(0, size));
  if (CRYPTO_memcmp(tag.data(), &value[size], kDigestLength) != 0) return std::nullopt;
  value.resize(size);
  return value;
}

std::string Seal::TagOf(std::string_view name, std::string_view content) const {
  return Sign(fmt::format("value {} {}", Digest(content), name));
}

std::string Seal::Sign(std::string_view text) const {
  std::array<char, kDigestLength / 2> code{};
  if (HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
           reinterpret_cast<const uint8_t*>(text.data()), text.size(),
           reinterpret_cast<uint8_t*>(code.data()), nullptr) == nullptr)
    throw std::bad_alloc();  // Anyone could forge a code of zeros.
  return absl::BytesToHexString({code.data(), code.size()});
}

}  // namespace graphkiln
