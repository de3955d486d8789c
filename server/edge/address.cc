#include "server/edge/address.h"

#include <re2/re2.h>

#include "core/base/text.h"

namespace graphkiln {

StatusOr<Address> Address::Parse(std::string_view option, const std::string& text) {
  constexpr int kLastPort = 65535;
  Address address;
  if (RE2::FullMatch(text, R"(([\w.-]+|\[[\w:.%]+\]):(\d{1,5}))", &address.host, &address.port) &&
      address.port <= kLastPort)
    return address;
  return Invalid("{} needs HOST:PORT, not {}", option, Cite(text));
}

bool Address::is_loopback() const {
  return RE2::FullMatch(host, R"((?i)localhost|127(\.\d{1,3}){3}|\[::1\])");
}

Status Address::CannotListen(std::string_view option) const {
  return absl::UnavailableError(fmt::format(
      "cannot listen on {} ({}): the port is taken, or the host is not this machine", text(), option));
}

bool IsLocalPeer(const std::string& peer) {
  return peer.starts_with("unix:") || peer.starts_with("ipv4:127.") || peer.starts_with("ipv6:[::1]:") ||
         peer.starts_with("ipv6:%5B::1%5D:");
}

}  // namespace graphkiln
