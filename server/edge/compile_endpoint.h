// Takes Compile calls from gRPC to the lanes, and their answers back.
//
// It uses gRPC's generic, asynchronous API. That shows a call before its request has travelled, so that one
// can be refused for free; and it gives raw bytes, so that parsing happens on other threads and a bad request
// gets a real message.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include "server/edge/authenticator.h"
#include "server/edge/lanes.h"
#include "server/edge/refusal_log.h"
#include "server/service.h"

namespace graphkiln {

// The most that requests take while they travel or wait.
inline size_t RoomForRequests(size_t max_queue_bytes, size_t max_request_bytes) {
  return max_queue_bytes + std::max(max_queue_bytes, max_request_bytes);
}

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
  void Drain() { lanes_.Drain(); }
  // After gRPC's server has shut down, and before it is destroyed: the last events still refer to it.
  void Close();

  PoolLoad load() const { return lanes_.load(); }
  std::vector<Reading> Read() const { return lanes_.Read(); }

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
  Status CheckRoom(Call& call, size_t bytes);
  void StartReading(Call& call);
  void Receive(Call& call, bool has_read_one);
  void NoteRead(const Call& call);
  void Enqueue(Call& call);
  void Refuse(Call& call, const Status& status);
  Status Busy(Call& call, const Status& status);

  const size_t max_queue_bytes_;
  const size_t max_request_bytes_;
  Service& service_;
  Authenticator& authenticator_;
  RefusalLog& refusals_;
  Lanes lanes_;
  grpc::AsyncGenericService generic_;
  std::unique_ptr<grpc::ServerCompletionQueue> events_;
  std::map<std::string, Arrivals> arrivals_;  // By caller. For the poller alone.
  size_t arriving_bytes_ = 0;                 // Their sum.
  std::mutex events_mutex_;
  bool events_closed_ = false;  // Guarded by events_mutex_: starting anything on a closed queue aborts.
  std::jthread poller_;
};

}  // namespace graphkiln
