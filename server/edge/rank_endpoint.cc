#include "server/edge/rank_endpoint.h"

namespace graphkiln {

struct RankEndpoint::Call {
  enum class Step : uint8_t { kArrived, kAnswered, kOver };
  // Keeps the call alive until gRPC gives it back.
  struct Event {
    Step step;
    std::shared_ptr<Call> call;
  };

  WaitingRoom::Ticket ticket = 0;
  grpc::ServerContext grpc;
  grpc::ByteBuffer request;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer{&grpc};
  std::atomic<bool> is_cancelled = false;
  Event arrived{Step::kArrived};
  Event answered{Step::kAnswered};
  Event over{Step::kOver};
};

void RankEndpoint::Start() {
  for (std::jthread& poller : pollers_) {
    AwaitCall();
    poller = std::jthread([this] { Poll(); });
  }
}

void RankEndpoint::Close() {
  if (const std::scoped_lock lock(closing_); events_ && !std::exchange(is_closed_, true)) events_->Shutdown();
  pollers_ = {};
}

void RankEndpoint::AwaitCall() {
  const std::shared_lock lock(closing_);
  if (is_closed_) return;
  const auto call = std::make_shared<Call>();
  call->ticket = ++last_ticket_;
  call->arrived.call = call->over.call = call;
  call->grpc.AsyncNotifyWhenDone(&call->over);
  calls_.RequestCheckRanks(&call->grpc, &call->request, &call->writer, events_.get(), events_.get(),
                           &call->arrived);
}

void RankEndpoint::Poll() {
  void* tag = nullptr;
  bool ok = false;
  while (events_->Next(&tag, &ok)) {
    auto& event = *static_cast<Call::Event*>(tag);
    const std::shared_ptr<Call> call = std::move(event.call);
    if (event.step == Call::Step::kOver && call->grpc.IsCancelled()) {
      call->is_cancelled = true;
      ranks_.Release(call->ticket);
    } else if (event.step == Call::Step::kArrived && !ok) {
      call->over.call.reset();  // It never began, so nothing more comes.
    } else if (event.step == Call::Step::kArrived) {
      Serve(call);
      AwaitCall();
    }
  }
}

void RankEndpoint::Serve(const std::shared_ptr<Call>& call) {
  NameBuild(call->grpc);
  const auto respond = [this, call](const StatusOr<v1::CheckRanksResponse>& answer) {
    const std::shared_lock lock(closing_);
    if (is_closed_) return;
    call->answered.call = call;
    Respond(*call, answer);
  };
  StatusOr<Caller> caller = calls_.Identify(call->grpc);
  if (!caller.ok()) return respond(caller.status());
  grpc::Slice request;
  if (!call->request.DumpToSingleSlice(&request).ok()) return respond(Invalid("the call carries no request"));
  call->request.Clear();
  ranks_.Check({reinterpret_cast<const char*>(request.begin()), request.size()},
               {call->ticket, *std::move(caller), call->grpc.deadline(), respond});
  // Another thread may have heard of that before the call was held.
  if (call->is_cancelled) ranks_.Release(call->ticket);
}

void RankEndpoint::Respond(Call& call, const StatusOr<v1::CheckRanksResponse>& answer) {
  if (!answer.ok())
    return call.writer.FinishWithError(calls_.Refuse(call.grpc, answer.status()), &call.answered);
  const grpc::Slice bytes(answer->SerializeAsString());
  call.writer.Finish(grpc::ByteBuffer(&bytes, 1), grpc::Status::OK, &call.answered);
}

}  // namespace graphkiln
