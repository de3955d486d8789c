#pragma once

#include <string>
#include <string_view>

#include "core/base/status.h"

namespace graphkiln {

struct Address {
  std::string host;  // An IPv6 one has its brackets.
  int port = 0;

  // gRPC would take a missing port for 443, and the HTTP server a missing host for every interface.
  static StatusOr<Address> Parse(std::string_view option, const std::string& text);

  std::string text() const { return fmt::format("{}:{}", host, port); }
  bool is_loopback() const;
  Status CannotListen(std::string_view option) const;
};

// `peer` is as gRPC gives it.
bool IsLocalPeer(const std::string& peer);

}  // namespace graphkiln
