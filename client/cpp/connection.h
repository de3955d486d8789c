// A graphkiln server, reached over gRPC.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "client/cpp/backend.h"
#include "graphkiln/v1/compiler.pb.h"

namespace grpc {
class Channel;
}

namespace graphkiln::client {

inline constexpr std::chrono::seconds kDefaultTimeout(600);

// Any of the first five turns TLS on. An empty path is not used.
struct Credentials {
  bool tls = false;
  std::string tls_ca;  // By default the system's authorities.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_server_name;  // What the server's certificate must name, if not the address's host.
  std::string token_file;       // Read for each call, so that a token can be replaced.
};

struct ConnectionOptions {
  // For each call, with all its tries. A busy server is tried until then.
  std::chrono::seconds timeout = kDefaultTimeout;
  // How long a server that is away, or breaks a call off, is tried after the first failure. The time starts
  // anew once the server has been back.
  std::chrono::seconds connect_timeout{5};
  bool retries = true;
  std::function<void()> on_retry = [] {};
  Credentials credentials;
};

// Thread-safe. Errors carry the server's code and message.
class Connection : public Backend {
 public:
  // `address` is HOST:PORT. Nothing is sent before the first call.
  static StatusOr<Connection> Open(std::string address, ConnectionOptions options);
  // Without credentials.
  explicit Connection(std::string address, std::chrono::seconds timeout = kDefaultTimeout);

  StatusOr<std::string> Compile(const std::string& request) override;
  StatusOr<v1::ListPassesResponse> ListPasses() const;
  StatusOr<v1::ListRecordsResponse> ListRecords(const v1::ListRecordsRequest& request) const;
  StatusOr<v1::ExportRecordsResponse> ExportRecords(const v1::ExportRecordsRequest& request) const;
  StatusOr<v1::PurgeCacheResponse> PurgeCache() const;
  // By gRPC's health service.
  Status CheckHealth() const;

 private:
  Connection(std::string address, ConnectionOptions options, std::shared_ptr<grpc::Channel> channel)
      : address_(std::move(address)), options_(std::move(options)), channel_(std::move(channel)) {}

  StatusOr<std::string> Call(const std::string& path, const std::string& request,
                             const std::string& route) const;
  template <typename Response>
  StatusOr<Response> Call(std::string_view method, const google::protobuf::MessageLite& request,
                          std::string_view job = "") const;

  std::string address_;
  ConnectionOptions options_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace graphkiln::client
