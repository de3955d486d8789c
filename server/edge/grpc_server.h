// Puts a Service on the network: gRPC with health and reflection, and the status pages.
#pragma once

#include <memory>
#include <string>

#include "server/edge/security.h"
#include "server/parts/thread_pool.h"
#include "server/service.h"

namespace graphkiln {

struct ServerOptions {
  // HOST:PORT, where port 0 takes any free one. "private" makes a Unix socket that only this user can reach.
  std::string listen = "127.0.0.1:7447";
  std::string metrics_listen = "127.0.0.1:9447";  // "off" or empty for none.
  PoolLimits pool;
  int max_request_bytes = 512 << 20;
  size_t max_memory_bytes = 0;  // For DivideMemory.
  SecurityOptions security;
};

class GrpcServer {
 public:
  // `service` outlives the server.
  static StatusOr<std::unique_ptr<GrpcServer>> Start(const ServerOptions& options, Service& service);

  // Turns new calls away, and answers every call that it has accepted.
  virtual ~GrpcServer() = default;

  // Tells health checks that it is not ready, and goes on serving those who have not heard.
  virtual void Withdraw() = 0;

  // With the ports that were really taken.
  virtual const std::string& address() const = 0;
  virtual const std::string& metrics_address() const = 0;
};

}  // namespace graphkiln
