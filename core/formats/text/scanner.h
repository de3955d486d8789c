// Reads the words and marks of the text form. White space and # comments lie between them.
#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace graphkiln::text {

// A name made of these needs no quotes, unless it is a keyword.
bool IsWordChar(char c);

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool AtEnd();
  // The next character, or '\0' at the end.
  char Peek();

  // Each of these consumes only on success. Keywords match in any letter case.
  bool TryMark(std::string_view mark);
  bool TryKeyword(std::string_view keyword);
  Status Expect(std::string_view mark);

  // Empty if no word comes next.
  std::string_view PeekWord();
  std::string_view Word();
  // A word with its signs, such as -1.5e+3.
  std::string_view NumberText();
  StatusOr<int64_t> Integer();
  StatusOr<std::string> QuotedString();
  // A word or a quoted string, in UTF-8.
  StatusOr<std::string> Name();

  // Reads `item, item, ...` up to and including `close`.
  template <typename ReadItem>
  Status List(std::string_view close, ReadItem read_item) {
    while (!TryMark(close)) {
      GK_RETURN_IF_ERROR(read_item());
      if (TryMark(close)) break;
      if (!TryMark(",")) return Unexpected(fmt::format(R"("," or "{}")", close));
    }
    return OkStatus();
  }

  // "expected <what>, found ...".
  Status Unexpected(std::string_view what);
  // "line 3, column 7": how far reading has come.
  std::string Place() const;

 private:
  void SkipSpace();
  std::string_view rest() const { return text_.substr(position_); }

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace graphkiln::text
