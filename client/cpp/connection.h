// A graphkiln server, reached over gRPC.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "client/cpp/backend.h"
#include "graphkiln/v1/compiler.pb.h"

namespace grpc {
class Channel;
}

namespace graphkiln::client {

inline constexpr std::chrono::seconds kDefaultTimeout(600);

// Thread-safe. Errors carry the server's code and message.
class Connection : public Backend {
 public:
  // `address` is HOST:PORT. Nothing is sent before the first call. `timeout` is for each call.
  explicit Connection(std::string address, std::chrono::seconds timeout = kDefaultTimeout);

  StatusOr<std::string> Compile(const std::string& request) override;
  StatusOr<v1::ListPassesResponse> ListPasses() const;
  StatusOr<v1::ListRecordsResponse> ListRecords(const v1::ListRecordsRequest& request) const;
  StatusOr<v1::ExportRecordsResponse> ExportRecords(const v1::ExportRecordsRequest& request) const;

 private:
  StatusOr<std::string> Call(std::string_view method, const std::string& request) const;
  template <typename Response>
  StatusOr<Response> Call(std::string_view method, const google::protobuf::MessageLite& request) const;

  std::string address_;
  std::chrono::seconds timeout_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace graphkiln::client
