// Takes CheckRanks calls from gRPC, and their answers back.
//
// It uses gRPC's asynchronous API, so that a held call takes no thread; and raw bytes, so that a list of
// collectives that is known need not be parsed.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <shared_mutex>
#include <thread>

#include <grpcpp/server_builder.h>

#include "server/edge/short_calls.h"

namespace graphkiln {

class RankEndpoint {
 public:
  // The references outlive it.
  RankEndpoint(ShortCalls& calls, RankService& ranks) : calls_(calls), ranks_(ranks) {}
  ~RankEndpoint() { Close(); }

  void Register(grpc::ServerBuilder& builder) { events_ = builder.AddCompletionQueue(); }
  // Once that server has started.
  void Start();
  // Answers the calls that are held, and holds no more.
  void Drain() { ranks_.StopHolding(); }
  // After gRPC's server has shut down, and before it is destroyed.
  void Close();

 private:
  struct Call;

  void AwaitCall();
  void Poll();
  void Serve(const std::shared_ptr<Call>& call);
  void Respond(Call& call, const StatusOr<v1::CheckRanksResponse>& answer);

  ShortCalls& calls_;
  RankService& ranks_;
  std::unique_ptr<grpc::ServerCompletionQueue> events_;
  std::atomic<WaitingRoom::Ticket> last_ticket_ = 0;
  std::shared_mutex closing_;
  bool is_closed_ = false;               // Guarded by closing_: starting anything on a closed queue aborts.
  std::array<std::jthread, 3> pollers_;  // A report may take a while to read or to save.
};

}  // namespace graphkiln
