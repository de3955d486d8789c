#include "server/edge/self_check.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

namespace graphkiln {

void SelfCheck::Start(grpc::Server& server) {
  const std::scoped_lock lock(mutex_);
  channel_ = server.InProcessChannel({});
}

void SelfCheck::Stop() {
  const std::scoped_lock lock(mutex_);
  channel_.reset();
}

Status SelfCheck::Run() const {
  const std::shared_lock lock(mutex_);
  if (!channel_) return absl::UnavailableError("the gRPC side is not running");
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(2));
  grpc::CompletionQueue queue;
  const grpc::Slice empty;
  // That thread itself answers for a method that does not exist, with no credential, log or metric involved.
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(&context, "/graphkiln.SelfCheck/Absent",
                                                                 grpc::ByteBuffer(&empty, 1), &queue);
  grpc::ByteBuffer response;
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED) return OkStatus();
  return absl::UnavailableError("the gRPC side does not answer: " + status.error_message());
}

}  // namespace graphkiln
