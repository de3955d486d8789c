#include "core/base/settings_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "core/base/files.h"

namespace graphkiln {

StatusOr<std::vector<SettingsLine>> ReadSettingsFile(const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = size_t{16} << 20U;
  GK_ASSIGN_OR_RETURN(std::string content, ReadFile(path, kMaxBytes));
  if (content.find('\0') != std::string::npos) return Invalid("it is UTF-16 or not text; save it as UTF-8");
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}, {"\xEF\xBB\xBF", ""}}, &content);
  std::vector<SettingsLine> lines;
  size_t number = 0;
  for (const absl::string_view line : absl::StrSplit(content, '\n')) {
    ++number;
    const absl::string_view text = absl::StripAsciiWhitespace(line);
    if (!text.empty() && text[0] != '#') lines.push_back({number, std::string(text)});
  }
  return lines;
}

}  // namespace graphkiln
