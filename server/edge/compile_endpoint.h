// Takes Compile calls from gRPC to the pool, and their answers back.
//
// It uses gRPC's generic, asynchronous API. That shows a call before its request has travelled, so that one
// can be refused for free; and it gives raw bytes, so that parsing happens on the pool and a bad request gets
// a real message.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include "server/edge/authenticator.h"
#include "server/edge/refusal_log.h"
#include "server/parts/thread_pool.h"
#include "server/service.h"

namespace graphkiln {

class CompileEndpoint {
 public:
  // The references outlive it.
  CompileEndpoint(PoolLimits limits, size_t max_request_bytes, Service& service, Authenticator& authenticator,
                  RefusalLog& refusals);
  ~CompileEndpoint() { Close(); }

  void Register(grpc::ServerBuilder& builder);
  // Once that server has started.
  void Start();
  // Refuses new calls, and returns when every accepted one has its answer.
  void Drain() { pool_.Drain(); }
  // After gRPC's server has shut down, and before it is destroyed: the last events still refer to it.
  void Close();

  PoolLoad load() const { return pool_.load(); }

 private:
  struct Call;
  // One caller's requests that are still travelling.
  struct Arrivals {
    size_t bytes = 0;
    int unannounced = 0;        // Being read.
    std::deque<Call*> waiting;  // Unannounced ones that are not.
  };

  void AwaitCall();
  void Poll();
  void Welcome(Call& call);
  Status Admit(Call& call);
  void Read(Call& call);
  void Receive(Call& call, bool has_read_one);
  void NoteRead(const Call& call);
  Status Enqueue(Call& call);
  void Answer(Call& call, std::chrono::steady_clock::time_point queued_at);
  void Refuse(Call& call, const Status& status);
  Status Busy(Call& call, const Status& status) const;

  const size_t max_queue_bytes_;
  const size_t max_request_bytes_;
  Service& service_;
  Authenticator& authenticator_;
  RefusalLog& refusals_;
  ThreadPool pool_;
  grpc::AsyncGenericService generic_;
  std::unique_ptr<grpc::ServerCompletionQueue> events_;
  std::map<std::string, Arrivals> arrivals_;  // By caller. For the poller alone.
  size_t arriving_bytes_ = 0;                 // Their sum.
  std::mutex events_mutex_;
  bool events_closed_ = false;  // Guarded by events_mutex_: starting anything on a closed queue aborts.
  std::jthread poller_;
};

}  // namespace graphkiln
