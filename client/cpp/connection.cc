#include "client/cpp/connection.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "core/base/text.h"
#include "core/formats/messages.h"

namespace graphkiln::client {

Connection::Connection(std::string address, std::chrono::seconds timeout)
    : address_(std::move(address)), timeout_(timeout) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The default is 4 MB.
  channel_ = grpc::CreateCustomChannel(address_, grpc::InsecureChannelCredentials(), arguments);
}

StatusOr<std::string> Connection::Call(std::string_view method, const std::string& request) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout_);
  const grpc::Slice payload(request);
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel_).PrepareUnaryCall(
      &context, fmt::format("/graphkiln.v1.Compiler/{}", method), grpc::ByteBuffer(&payload, 1), &queue);
  grpc::ByteBuffer response;
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);

  grpc::Slice bytes;
  if (status.ok()) status = response.DumpToSingleSlice(&bytes);
  if (status.ok()) return std::string(bytes.begin(), bytes.end());
  const Status error(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  if (absl::IsUnavailable(error))
    return At(fmt::format("the server at {} is unavailable", Escape(address_)), error);
  return absl::IsInvalidArgument(error) ? error : At("the server at " + Escape(address_), error);
}

template <typename Response>
StatusOr<Response> Connection::Call(std::string_view method,
                                    const google::protobuf::MessageLite& request) const {
  GK_ASSIGN_OR_RETURN(const std::string bytes, Call(method, request.SerializeAsString()));
  Response response;
  if (!Parse(bytes, response)) return Internal("the server's answer does not parse");
  return response;
}

StatusOr<std::string> Connection::Compile(const std::string& request) { return Call("Compile", request); }

StatusOr<v1::ListPassesResponse> Connection::ListPasses() const {
  return Call<v1::ListPassesResponse>("ListPasses", v1::ListPassesRequest());
}

StatusOr<v1::ListRecordsResponse> Connection::ListRecords(const v1::ListRecordsRequest& request) const {
  return Call<v1::ListRecordsResponse>("ListRecords", request);
}

StatusOr<v1::ExportRecordsResponse> Connection::ExportRecords(const v1::ExportRecordsRequest& request) const {
  return Call<v1::ExportRecordsResponse>("ExportRecords", request);
}

}  // namespace graphkiln::client
