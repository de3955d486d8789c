#include "server/edge/status_pages.h"

#include <civetweb.h>

#include <array>
#include <exception>
#include <future>

namespace graphkiln {
namespace {

constexpr int kHttpOk = 200;

int Send(mg_connection* connection, int code, std::string_view body) {
  mg_response_header_start(connection, code);
  mg_response_header_add(connection, "Content-Type", "text/plain; version=0.0.4; charset=utf-8", -1);
  mg_response_header_add(connection, "Content-Length", std::to_string(body.size()).c_str(), -1);
  mg_response_header_add(connection, "Connection", "close", -1);
  mg_response_header_send(connection);
  if (std::string_view(mg_get_request_info(connection)->request_method) != "HEAD")
    mg_write(connection, body.data(), body.size());
  return code;
}

int ServePage(mg_connection* connection, void* data) {
  const auto& sources = *static_cast<const StatusPages::Sources*>(data);
  const std::string_view path = mg_get_request_info(connection)->local_uri;
  try {
    if (path == "/metrics") return Send(connection, kHttpOk, sources.metrics());
    if (path != "/healthz" && path != "/readyz")
      return Send(connection, 404, "the pages are /metrics, /healthz and /readyz\n");
    if (const Status health = sources.check_health(); !health.ok())
      return Send(connection, 503, fmt::format("{}\n", Message(health)));
    if (path == "/healthz") return Send(connection, kHttpOk, "ok\n");
    return sources.is_ready() ? Send(connection, kHttpOk, "ready\n") : Send(connection, 503, "not ready\n");
  } catch (const std::exception& error) {
    return Send(connection, 500, error.what());
  }
}

}  // namespace

StatusPages::~StatusPages() {
  if (server_ == nullptr) return;
  // The listening thread looks for a stop only every two seconds, or when a connection comes.
  const std::future<void> stopped = std::async(mg_stop, server_);
  while (stopped.wait_for(std::chrono::milliseconds(5)) == std::future_status::timeout) {
    std::array<char, 256> error{};
    mg_close_connection(
        mg_connect_client(address_.host.c_str(), address_.port, 0, error.data(), error.size()));
  }
  stopped.wait();
}

StatusOr<Address> StatusPages::Listen(Address address) {
  const std::string port = address.text();
  // A client that connects and says nothing holds a thread until the timeout.
  auto options = std::to_array<const char*>(
      {"listening_ports", port.c_str(), "num_threads", "8", "request_timeout_ms", "2000", nullptr});
  mg_init_library(0);
  server_ = mg_start(nullptr, nullptr, options.data());
  mg_server_port taken = {};
  if (server_ == nullptr || mg_get_server_ports(server_, 1, &taken) != 1)
    return address.CannotListen("--metrics-listen");
  mg_set_request_handler(server_, "/", ServePage, &sources_);
  address.port = taken.port;
  return address_ = address;
}

Status CheckReady(const Address& address) {
  mg_init_library(0);
  std::array<char, 256> error{};
  const std::unique_ptr<mg_connection, decltype(&mg_close_connection)> connection(
      mg_download(address.host.c_str(), address.port, 0, error.data(), error.size(),
                  "GET /readyz HTTP/1.0\r\n\r\n"),
      mg_close_connection);
  if (!connection)
    return absl::UnavailableError(fmt::format("no answer from {}: {}", address.text(), error.data()));
  if (const int code = mg_get_response_info(connection.get())->status_code; code != kHttpOk)
    return absl::UnavailableError(
        fmt::format("the server at {} is not ready: HTTP status {}", address.text(), code));
  return OkStatus();
}

}  // namespace graphkiln
