#include "core/ir/namesakes.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace graphkiln {
namespace {

// Where the mark before the numbers is, or npos.
size_t FindNumbers(std::string_view symbol) {
  const size_t mark = symbol.find_last_not_of("0123456789,");
  return mark != std::string_view::npos && mark + 1 < symbol.size() && symbol[mark] == '~'
             ? mark
             : std::string_view::npos;
}

}  // namespace

Namesake Namesake::Of(std::string_view symbol) {
  const size_t mark = FindNumbers(symbol);
  Namesake namesake{std::string(symbol.substr(0, mark))};
  if (mark != std::string_view::npos)
    namesake.numbers = absl::StrSplit(std::string(symbol.substr(mark + 1)), ',');
  return namesake;
}

std::string Namesake::symbol() const {
  const bool is_first = numbers.size() == 1 && numbers[0] == "1";
  return is_first && FindNumbers(name) == std::string_view::npos ? name
                                                                 : name + '~' + absl::StrJoin(numbers, ",");
}

}  // namespace graphkiln
