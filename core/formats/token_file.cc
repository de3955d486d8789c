#include "core/formats/token_file.h"

#include <re2/re2.h>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/base/settings_file.h"

namespace graphkiln {
namespace {

// Long enough that a title row or a name never passes for one.
constexpr size_t kShortestToken = 16;

StatusOr<NamedToken> ParseTokenLine(const SettingsLine& line) {
  static const RE2 kLine(R"re((?:"?([^\s,;:"#]{1,256})"?\s*[\s,;:]\s*)?"?([\w.~+/=-]+)"?(?:\s+#.*)?)re");
  NamedToken entry;
  if (!RE2::FullMatch(line.text, kLine, &entry.name, &entry.token)) {
    return Invalid(
        "line {}: expected NAME TOKEN or TOKEN, where a token has only letters, digits and -._~+/=",
        line.number);
  }
  if (entry.token.size() < kShortestToken) {
    return Invalid("line {}: a token needs at least {} characters; if this is a title, start it with #",
                   line.number, kShortestToken);
  }
  if (entry.name.empty()) entry.name = "token-" + Digest(entry.token).substr(0, kShortestToken);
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
