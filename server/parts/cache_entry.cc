#include "server/parts/cache_entry.h"

#include <charconv>

#include <fmt/core.h>

#include "core/base/digest.h"

namespace graphkiln {
namespace {

constexpr std::string_view kEntryHeading = "graphkiln cache entry 1\n";

std::string ChecksumOf(std::string_view name, std::string_view body) {
  return Digest(std::string(name) + Digest(body));
}

std::optional<size_t> TakeNumber(std::string_view& bytes) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(bytes.begin(), bytes.end(), number);
  if (error != std::errc() || end == bytes.end()) return std::nullopt;
  bytes.remove_prefix(end - bytes.begin() + 1);
  return number;
}

}  // namespace

std::string EncodeCacheEntry(std::string_view name, const CachedResult& result) {
  std::string bytes = fmt::format("{}{:{}}{}\n", kEntryHeading, "", kDigestLength, result.steps);
  const auto append = [&](std::string_view part) {
    bytes.append(fmt::format("{}\n", part.size())).append(part);
  };
  append(result.result);
  append(*result.order);
  for (const std::string& warning : result.warnings) append(warning);
  const std::string_view body = std::string_view(bytes).substr(kEntryHeading.size() + kDigestLength);
  bytes.replace(kEntryHeading.size(), kDigestLength, ChecksumOf(name, body));
  return bytes;
}

std::optional<CachedResult> DecodeCacheEntry(std::string_view name, std::string_view bytes) {
  if (!bytes.starts_with(kEntryHeading) || bytes.size() < kEntryHeading.size() + kDigestLength)
    return std::nullopt;
  std::string_view body = bytes.substr(kEntryHeading.size() + kDigestLength);
  if (bytes.substr(kEntryHeading.size(), kDigestLength) != ChecksumOf(name, body)) return std::nullopt;

  const std::optional<size_t> steps = TakeNumber(body);
  std::vector<std::string_view> parts;
  while (const std::optional<size_t> size = TakeNumber(body)) {
    if (*size > body.size()) return std::nullopt;
    parts.push_back(body.substr(0, *size));
    body.remove_prefix(*size);
  }
  if (!steps || parts.size() < 2 || !body.empty()) return std::nullopt;
  return CachedResult{.result = std::string(parts[0]),
                      .warnings = {parts.begin() + 2, parts.end()},
                      .order = std::make_shared<const std::string>(parts[1]),
                      .steps = *steps};
}

}  // namespace graphkiln
