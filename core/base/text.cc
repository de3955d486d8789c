#include "core/base/text.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <fmt/core.h>

namespace graphkiln {
namespace {

constexpr size_t kMaxCitedBytes = 200;

bool IsContinuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replaced = diagonal + (absl::ascii_tolower(letter) == absl::ascii_tolower(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

size_t Utf8CharLength(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  if (!std::ranges::all_of(text.substr(1, length - 1), IsContinuation)) return 0;
  const auto second = static_cast<unsigned char>(text[1]);
  const bool overlong = (lead == 0xE0 && second < 0xA0) || (lead == 0xF0 && second < 0x90);
  const bool not_a_character = (lead == 0xED && second > 0x9F) || (lead == 0xF4 && second > 0x8F);
  return overlong || not_a_character ? 0 : length;
}

bool IsUtf8(std::string_view text) {
  while (const size_t length = Utf8CharLength(text)) text.remove_prefix(length);
  return text.empty();
}

std::string Escape(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const size_t length = Utf8CharLength(text);
    if (length == 0 || absl::ascii_iscntrl(text[0])) {
      escaped += fmt::format("\\{:03o}", static_cast<unsigned char>(text[0]));
    } else {
      if (text[0] == '"' || text[0] == '\\') escaped += '\\';
      escaped += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return escaped;
}

std::string Quote(std::string_view text) { return '"' + Escape(text) + '"'; }

std::string AsUtf8(std::string_view text) { return IsUtf8(text) ? std::string(text) : Escape(text); }

std::string Shorten(std::string_view text, size_t limit) {
  constexpr std::string_view kEllipsis = "...";
  if (text.size() <= limit) return std::string(text);
  size_t end = limit - kEllipsis.size();
  while (end > 0 && IsContinuation(text[end])) --end;
  return std::string(text.substr(0, end)).append(kEllipsis);
}

std::string Cite(std::string_view text) { return Quote(Shorten(text, kMaxCitedBytes)); }

std::string_view Nearest(std::string_view word, std::span<const std::string_view> candidates) {
  word = word.substr(0, kMaxCitedBytes);
  return *std::ranges::min_element(candidates, {}, [&](std::string_view c) { return EditDistance(word, c); });
}

}  // namespace graphkiln
