#include "core/passes/rewriting/pattern.h"

#include <algorithm>
#include <charconv>
#include <map>

#include <absl/strings/ascii.h>

namespace graphkiln {
namespace {

class PatternParser {
 public:
  explicit PatternParser(std::string_view text) : rest_(text) {}

  StatusOr<std::vector<Term>> ReadAlternatives() {
    std::vector<Term> terms;
    do {
      Term term = ReadTerm();
      if (Take(':') && Take('=')) {
        Term part = ReadTerm();
        parts_[term.name].push_back(std::move(part));
      } else {
        is_valid_ &= terms.emplace_back(std::move(term)).is_call();
      }
    } while (Take(';'));
    if (!is_valid_ || !rest_.empty()) return Internal("its pattern is wrong before \"{}\"", rest_);
    return terms;
  }

 private:
  char Peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool Take(char mark) {
    const bool is_next = Peek() == mark;
    if (is_next) rest_.remove_prefix(1);
    return is_next;
  }

  std::string_view Word() {
    const auto* end = std::ranges::find_if(rest_, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    const std::string_view word(rest_.begin(), end);
    is_valid_ &= !word.empty();
    rest_.remove_prefix(word.size());
    return word;
  }

  Term ReadTerm() {
    Term term;
    term.is_approximate = Take('~');
    if (absl::ascii_isdigit(Peek()) || Peek() == '-') {
      rest_ = {std::from_chars(rest_.begin(), rest_.end(), term.number.emplace()).ptr, rest_.end()};
      return term;
    }
    if (Take('_')) return term;
    term.is_known_at_load = Take('#');
    if (absl::ascii_islower(Peek())) {
      term.name = Word();
      term.is_optional = Take('?');
      if (const auto part = parts_.find(term.name); part != parts_.end()) term.alternatives = part->second;
      if (!Take('=')) return term;
    }
    ReadCall(term);
    return term;
  }

  void ReadCall(Term& term) {
    if (Take('@')) {
      const auto* trait =
          std::ranges::find(kTraitNames, Word(), [](const auto& named) { return named.second; });
      if (trait != kTraitNames.end()) term.trait = trait->first;
    } else {
      do term.ops.push_back(Word());
      while (Take('|'));
    }
    is_valid_ &= term.is_call() && Take('(');
    if (!is_valid_ || Take(')')) return;
    do term.inputs.push_back(ReadTerm());
    while (Take(','));
    is_valid_ &= Take(')');
  }

  std::string_view rest_;
  std::map<std::string_view, std::vector<Term>> parts_;
  bool is_valid_ = true;
};

}  // namespace

StatusOr<std::vector<Term>> ParsePattern(std::string_view text) {
  return PatternParser(text).ReadAlternatives();
}

}  // namespace graphkiln
