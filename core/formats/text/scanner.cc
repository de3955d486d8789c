#include "core/formats/text/scanner.h"

#include <algorithm>
#include <charconv>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include "core/base/text.h"

namespace graphkiln::text {

bool IsWordChar(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '/'; }

void Scanner::SkipSpace() {
  while (position_ < text_.size()) {
    if (text_[position_] == '#') {
      position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
    } else if (absl::ascii_isspace(text_[position_])) {
      ++position_;
    } else {
      return;
    }
  }
}

bool Scanner::AtEnd() {
  SkipSpace();
  return position_ == text_.size();
}

char Scanner::Peek() { return AtEnd() ? '\0' : text_[position_]; }

bool Scanner::TryMark(std::string_view mark) {
  SkipSpace();
  if (!rest().starts_with(mark)) return false;
  position_ += mark.size();
  return true;
}

bool Scanner::TryKeyword(std::string_view keyword) {
  if (!std::ranges::equal(PeekWord(), keyword, {}, absl::ascii_tolower)) return false;
  position_ += keyword.size();
  return true;
}

Status Scanner::Expect(std::string_view mark) { return TryMark(mark) ? OkStatus() : Unexpected(Quote(mark)); }

std::string_view Scanner::PeekWord() {
  SkipSpace();
  const std::string_view ahead = rest();
  return ahead.substr(0, std::ranges::find_if_not(ahead, IsWordChar) - ahead.begin());
}

std::string_view Scanner::Word() {
  const std::string_view word = PeekWord();
  position_ += word.size();
  return word;
}

std::string_view Scanner::NumberText() {
  SkipSpace();
  const size_t start = position_;
  while (position_ < text_.size() &&
         (IsWordChar(text_[position_]) || text_[position_] == '-' || text_[position_] == '+'))
    ++position_;
  return text_.substr(start, position_ - start);
}

StatusOr<int64_t> Scanner::Integer() {
  SkipSpace();
  int64_t number = 0;
  const char* const last = text_.data() + text_.size();
  const auto [end, error] = std::from_chars(text_.data() + position_, last, number);
  if (error != std::errc() || (end != last && IsWordChar(*end))) return Unexpected("a 64-bit integer");
  position_ = end - text_.data();
  return number;
}

StatusOr<std::string> Scanner::QuotedString() {
  GK_RETURN_IF_ERROR(Expect("\""));
  size_t end = position_;
  while (end < text_.size() && text_[end] != '"' && text_[end] != '\n') end += text_[end] == '\\' ? 2 : 1;
  if (end >= text_.size() || text_[end] != '"') return Invalid("a string does not end on its line");
  std::string unescaped;
  if (!absl::CUnescape({text_.data() + position_, end - position_}, &unescaped))
    return Invalid("a string has a bad escape");
  position_ = end + 1;
  return unescaped;
}

StatusOr<std::string> Scanner::Name() {
  if (Peek() != '"') {
    const std::string_view word = Word();
    if (word.empty()) return Unexpected("a name");
    return std::string(word);
  }
  GK_ASSIGN_OR_RETURN(std::string name, QuotedString());
  if (!IsUtf8(name)) return Invalid("the name {} is not UTF-8", Cite(name));
  return name;
}

Status Scanner::Unexpected(std::string_view what) {
  constexpr size_t kShownBytes = 24;
  if (AtEnd()) return Invalid("expected {}, found the end of the text", what);
  const std::string_view line = rest().substr(0, rest().find_first_of("\r\n"));
  const std::string_view hint =
      absl::ascii_isascii(line[0]) ? "" : " (a name outside ASCII needs plain double quotes)";
  return Invalid("expected {}, found {}{}", what, Quote(Shorten(line, kShownBytes)), hint);
}

std::string Scanner::Place() const {
  const std::string_view before = text_.substr(0, position_);
  const size_t line_start = before.rfind('\n') + 1;  // 0 on the first line.
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1, position_ - line_start + 1);
}

}  // namespace graphkiln::text
