// gRPC itself: a channel, and one try at one call.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/cpp/connection.h"

namespace graphkiln::client {

bool UsesTls(const Credentials& credentials);

// Fails only if a file of the credentials cannot be used.
StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                     const Credentials& credentials);

struct Attempt {
  StatusOr<std::string> response;
  std::optional<std::chrono::milliseconds> retry_after;  // Set if the server is busy.
  bool is_broken_off = false;  // The server is away, or the call did not reach its end.
};

Attempt TryCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                const std::string& request, const std::map<std::string, std::string>& headers,
                std::chrono::system_clock::time_point deadline);

}  // namespace graphkiln::client
