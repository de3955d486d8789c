// Finds out who makes a call.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>

#include <spdlog/fwd.h>

#include "core/base/status.h"
#include "server/caller.h"
#include "server/edge/security.h"

namespace grpc {
class ServerContext;
}

namespace graphkiln {

// A token names its caller if there is one, and otherwise the client's certificate does. A server that knows
// no credential at all takes callers on this machine for operators. Thread-safe.
class Authenticator {
 public:
  // `log` outlives it.
  Authenticator(SecurityOptions options, spdlog::logger& log) : options_(std::move(options)), log_(log) {}

  // Once, before any call. The files are read again as calls come, at most once a second.
  Status ReadTokens();

  // UNAUTHENTICATED without a credential that the server asks for.
  StatusOr<Caller> Identify(const grpc::ServerContext& context);

 private:
  bool has_tokens() const { return !options_.token_file.empty() || !options_.operator_token_file.empty(); }
  StatusOr<Caller> Authenticate(const grpc::ServerContext& context);
  StatusOr<Caller> OwnerOf(std::string_view authorization);

  const SecurityOptions options_;
  spdlog::logger& log_;
  std::mutex mutex_;                      // Guards all below.
  std::map<std::string, Caller> owners_;  // By a token's digest, so that the time of a look-up tells nothing.
  std::chrono::steady_clock::time_point next_reading_;
  Status last_reading_;
};

}  // namespace graphkiln
