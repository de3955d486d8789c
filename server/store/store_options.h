// Where the replicas' shared store is, and what proves who is who.
#pragma once

#include <string>

#include "core/base/status.h"

namespace graphkiln {

struct StoreOptions {
  std::string url;  // Empty for no store.
  std::string secret_file;
  std::string password_file;
  std::string tls_ca;  // Empty for the system's authorities.
  std::string tls_cert;
  std::string tls_key;
  int timeout_ms = 500;
};

// redis://[USER@]HOST[:PORT][/DATABASE], or rediss:// for TLS.
struct StoreUrl {
  bool uses_tls = false;
  std::string user;
  std::string host;  // An IPv6 one without its brackets.
  int port = 6379;
  std::string database;

  // Also refuses options that do not go with the URL. No error quotes it, since it may hold a password.
  static StatusOr<StoreUrl> Of(const StoreOptions& options);
};

// The file's only line. `flag` names it in an error.
StatusOr<std::string> ReadSecretLine(std::string_view flag, const std::string& path);

}  // namespace graphkiln
