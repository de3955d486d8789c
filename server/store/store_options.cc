#include "server/store/store_options.h"

#include <re2/re2.h>

#include "core/base/files.h"
#include "core/base/settings_file.h"

namespace graphkiln {

StatusOr<StoreUrl> StoreUrl::Of(const StoreOptions& options) {
  constexpr int kLastPort = 65535;
  static const RE2 kUrl(
      R"((?i)redis(s?)://(?:([\w.~-]+)@)?(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::(\d{1,5}))?(?:/(\d{0,5}))?)");
  if (RE2::PartialMatch(options.url, "(?s)//.*:.*@"))
    return Invalid("--cache-url must hold no password, since others can see it; give --cache-password-file");
  StoreUrl url;
  std::string tls;
  std::string ipv6;
  std::string port;
  const bool is_url =
      RE2::FullMatch(options.url, kUrl, &tls, &url.user, &url.host, &ipv6, &port, &url.database);
  if (!port.empty()) url.port = std::stoi(port);
  if (!is_url || url.port == 0 || url.port > kLastPort)
    return Invalid("--cache-url needs redis://[USER@]HOST[:PORT][/DATABASE], or rediss:// for TLS");
  url.uses_tls = !tls.empty();
  url.host += ipv6;

  if (!url.user.empty() && options.password_file.empty())
    return Invalid("a user in --cache-url needs --cache-password-file");
  if (options.tls_cert.empty() != options.tls_key.empty())
    return Invalid("--cache-tls-cert and --cache-tls-key go together");
  if (!url.uses_tls && !(options.tls_ca.empty() && options.tls_cert.empty()))
    return Invalid("--cache-tls-ca and --cache-tls-cert need a --cache-url that starts with rediss://");
  return url;
}

StatusOr<std::string> ReadSecretLine(std::string_view flag, const std::string& path) {
  const std::string place = fmt::format("{} {}", flag, Escape(path));
  GK_ASSIGN_OR_RETURN(const std::vector<SettingsLine> lines, At(place, ReadSettingsFile(path)));
  if (lines.size() != 1) return Invalid("{}: it needs exactly one line that does not start with #", place);
  return lines[0].text;
}

}  // namespace graphkiln
