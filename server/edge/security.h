#pragma once

#include <string>
#include <vector>

namespace graphkiln {

// The flags of the same names. An empty path turns its feature off.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  std::string operator_token_file;
  std::vector<std::string> operator_cert_names;
  bool allow_unauthenticated = false;

  bool authenticates() const { return !token_file.empty() || !tls_client_ca.empty(); }
};

}  // namespace graphkiln
