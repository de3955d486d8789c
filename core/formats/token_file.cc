#include "core/formats/token_file.h"

#include <re2/re2.h>

#include "core/base/files.h"
#include "core/base/settings_file.h"

namespace graphkiln {
namespace {

constexpr size_t kShortestToken = 16;

StatusOr<NamedToken> ParseTokenLine(const SettingsLine& line) {
  static const RE2 kLine(R"re((?:"?([^\s,;:"#]{1,256})"?\s*[\s,;:]\s*)?"?([\w.~+/=-]+)"?(?:\s+#.*)?)re");
  static const RE2 kWords(R"((?:[A-Z]?[a-z]{2,}[-_.]?)+|[A-Z_-]+)");
  NamedToken entry{.line = line.number};
  if (!RE2::FullMatch(line.text, kLine, &entry.name, &entry.token)) {
    return Invalid(
        "line {}: expected NAME TOKEN or TOKEN, where a token has only letters, digits and -._~+/=",
        line.number);
  }
  if (entry.token.size() < kShortestToken || RE2::FullMatch(entry.token, kWords)) {
    return Invalid(
        "line {}: a token needs at least {} random characters; if this is a title, start it with #",
        line.number, kShortestToken);
  }
  return entry;
}

}  // namespace

StatusOr<std::vector<NamedToken>> ReadTokenFile(const std::filesystem::path& path) {
  GK_ASSIGN_OR_RETURN(const std::vector<SettingsLine> lines, AtFile(path, ReadSettingsFile(path)));
  std::vector<NamedToken> tokens;
  for (const SettingsLine& line : lines) {
    GK_ASSIGN_OR_RETURN(tokens.emplace_back(), AtFile(path, ParseTokenLine(line)));
  }
  return tokens;
}

}  // namespace graphkiln
