#include "server/edge/listener.h"

#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <climits>
#include <set>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <re2/re2.h>

namespace graphkiln {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::chrono::milliseconds kPauseAfterError(50);
// As gRPC sets it on sockets of its own: a peer that has gone is found while data waits for it, too.
constexpr int kUnacknowledgedMilliseconds = 20'000;

// The port is at the same place in both families' addresses.
in_port_t& PortOf(sockaddr& address) { return reinterpret_cast<sockaddr_in&>(address).sin_port; }

// Connections inherit these options. `place` gets the port that was taken.
bool ListenOverTcp(const FileDescriptor& listening, addrinfo& place) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(listening.get(), level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, kUnacknowledgedMilliseconds);
  if (place.ai_family == AF_INET6) set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return bind(listening.get(), place.ai_addr, place.ai_addrlen) == 0 &&
         listen(listening.get(), INT_MAX) == 0 &&
         getsockname(listening.get(), place.ai_addr, &place.ai_addrlen) == 0;
}

// On each of the host's addresses that this machine has. None if the port is taken on any.
std::vector<FileDescriptor> ListenOnHost(const std::string& host, int& port) {
  const addrinfo wanted = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<FileDescriptor> sockets;
  std::set<std::string> taken;  // /etc/hosts may list one twice.
  for (addrinfo* place = found; place != nullptr; place = place->ai_next) {
    if (!taken.emplace(reinterpret_cast<const char*>(place->ai_addr), place->ai_addrlen).second) continue;
    PortOf(*place->ai_addr) = htons(port);
    FileDescriptor listening(socket(place->ai_family, SOCK_STREAM | kSocketFlags, 0));
    if (ListenOverTcp(listening, *place)) {
      port = ntohs(PortOf(*place->ai_addr));
      sockets.push_back(std::move(listening));
    } else if (errno == EADDRINUSE) {
      return {};
    }
  }
  return sockets;
}

}  // namespace

StatusOr<std::string> Listener::Bind(Address address) {
  const std::string& host = address.host;
  // Either wildcard stands for both families, as it does to gRPC.
  if (host == "0.0.0.0" || host == "[::]") {
    sockets_ = ListenOnHost("::", address.port);
    if (sockets_.empty()) sockets_ = ListenOnHost("0.0.0.0", address.port);
  } else {
    sockets_ = ListenOnHost(host.starts_with('[') ? host.substr(1, host.size() - 2) : host, address.port);
  }
  if (sockets_.empty()) return address.CannotListen("--listen");
  return address.text();
}

StatusOr<std::string> Listener::BindPrivately() {
  // A socket's path has at most 107 bytes, and clients read it as part of a URI.
  std::error_code ignored;
  std::string folder = std::filesystem::temp_directory_path(ignored);
  if (!RE2::FullMatch(folder, R"(/[\w./-]{1,71})")) folder = "/tmp";
  folder += "/graphkiln-socket-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return ErrnoError("cannot make the folder " + folder);
  private_folder_ = folder;

  const std::string path = private_folder_ / "socket";
  sockaddr_un place = {.sun_family = AF_UNIX};
  path.copy(place.sun_path, sizeof place.sun_path - 1);
  const int listening = sockets_.emplace_back(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0)).get();
  if (bind(listening, reinterpret_cast<sockaddr*>(&place), sizeof place) != 0 ||
      chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0 || listen(listening, INT_MAX) != 0)
    return ErrnoError("cannot listen on " + path);
  return "unix:" + path;
}

void Listener::Start(Take take) {
  thread_ = std::jthread(
      [this, take = std::move(take)](const std::stop_token& stop) { KeepAccepting(take, stop); });
}

void Listener::Stop() {
  thread_.request_stop();
  for (const FileDescriptor& listening : sockets_) shutdown(listening.get(), SHUT_RDWR);  // Ends the poll.
  if (thread_.joinable()) thread_.join();
  sockets_.clear();
  std::error_code ignored;
  std::filesystem::remove_all(std::exchange(private_folder_, {}), ignored);
}

void Listener::KeepAccepting(const Take& take, const std::stop_token& stop) {
  std::vector<pollfd> watched;
  watched.reserve(sockets_.size());
  for (const FileDescriptor& listening : sockets_)
    watched.push_back({.fd = listening.get(), .events = POLLIN});
  while (true) {
    poll(watched.data(), watched.size(), -1);
    if (stop.stop_requested()) return;
    for (const pollfd& listening : watched) {
      if (listening.revents != 0) AcceptOne(listening.fd, take);
    }
  }
}

void Listener::AcceptOne(int listening, const Take& take) {
  FileDescriptor connection(accept4(listening, nullptr, nullptr, kSocketFlags));
  accept_error_ = connection || errno == EAGAIN || errno == ECONNABORTED || errno == EINTR ? 0 : errno;
  if (!connection && accept_error_ == 0) return;
  const Status room = CheckRoom(connection);
  if (room.ok()) return take(listening, connection.Release());
  refusals_.Note("", "a new connection", room);
  if (connection) {
    ++refused_;
  } else {
    std::this_thread::sleep_for(kPauseAfterError);  // The connection stays in the backlog.
  }
}

// A new descriptor gets the lowest free number, so all below it are in use.
Status Listener::CheckRoom(const FileDescriptor& newest) const {
  if (!newest) return absl::UnavailableError(ErrnoError("cannot take a connection").message());
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  if (std::cmp_less(newest.get(), files.rlim_cur - std::min<size_t>(reserve_, files.rlim_cur / 6)))
    return OkStatus();
  return absl::UnavailableError(
      fmt::format("connections have their whole share of the limit of {} open files", files.rlim_cur));
}

Status Listener::CheckAccepting() const {
  if (const int error = accept_error_; error != 0)
    return absl::UnavailableError("cannot take a connection: " + std::generic_category().message(error));
  return CheckRoom(FileDescriptor(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0)));
}

}  // namespace graphkiln
