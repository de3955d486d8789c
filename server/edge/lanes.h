// The threads that a compile request passes through. Each kind of answer has its own, so that a quick one
// never waits for a slower one: a hit in memory, a hit on disk or in the shared store, and a compile.
#pragma once

#include <grpcpp/support/slice.h>

#include "server/edge/caller_loads.h"
#include "server/parts/thread_pool.h"
#include "server/service.h"

namespace graphkiln {

// Thread-safe.
class Lanes {
 public:
  struct Request {
    CallContext context;
    std::string job;
    size_t size = 0;
    std::function<grpc::Slice()> take_bytes;  // It may copy them, and so is called on a lane.
    // One of these is called, once.
    Service::Respond respond;
    std::function<void(const Status&)> refuse;
  };

  // `limits` are for compiles. `service` outlives it.
  Lanes(PoolLimits limits, Service& service);
  ~Lanes() { Drain(); }

  void Submit(Request request);
  // Refuses new requests, and returns when every accepted one has its answer.
  void Drain();

  // Of compiles.
  PoolLoad load() const { return compiles_.load(); }
  // In all lanes.
  size_t queued_bytes() const;
  CallerLoads& callers() { return callers_; }
  std::vector<Reading> Read() const;

 private:
  struct Passage;
  using Step = void (Lanes::*)(const std::shared_ptr<Passage>&);

  Task TaskFor(Step step, const std::shared_ptr<Passage>& passage);
  void LookInMemory(const std::shared_ptr<Passage>& passage);
  void LookInStorage(const std::shared_ptr<Passage>& passage);
  void QueueCompile(const std::shared_ptr<Passage>& passage);
  void Compile(const std::shared_ptr<Passage>& passage);

  Service& service_;
  CallerLoads callers_;
  ThreadPool compiles_;
  ThreadPool storage_;
  ThreadPool memory_;
};

}  // namespace graphkiln
