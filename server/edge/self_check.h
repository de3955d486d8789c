// Tells whether the gRPC side can answer, by making it answer.
#pragma once

#include <memory>
#include <shared_mutex>

#include <grpcpp/server.h>

#include "core/base/status.h"

namespace graphkiln {

// Thread-safe.
class SelfCheck {
 public:
  // Once `server` takes calls.
  void Start(grpc::Server& server);
  // Before it shuts down. Waits for the checks that are under way.
  void Stop();

  // Sends a call through gRPC to the thread that takes every compile, and waits for two seconds at most.
  Status Run() const;

 private:
  mutable std::shared_mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_;  // Guarded by mutex_.
};

}  // namespace graphkiln
