#include "server/edge/compile_endpoint.h"

#include <absl/strings/numbers.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "core/formats/headers.h"
#include "server/compile_request.h"
#include "server/edge/statuses.h"

namespace graphkiln {
namespace {

constexpr std::string_view kCompileMethod = "/graphkiln.v1.Compiler/Compile";
// What a request counts for while it travels, if its size is not announced.
constexpr size_t kAssumedBytes = size_t{256} << 10U;
// Such a request may turn out as large as any, so only a few of each caller's are read at once.
constexpr int kMostUnannounced = 4;

// The request's module, found without joining its pieces or reading its graph.
std::string PeekAtJob(grpc::ByteBuffer& request) {
  using google::protobuf::internal::WireFormatLite;
  constexpr int kMostFields = 16;
  constexpr uint32_t kModuleTag = WireFormatLite::MakeTag(v1::CompileRequest::kModuleFieldNumber,
                                                          WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  grpc::ProtoBufferReader reader(&request);
  google::protobuf::io::CodedInputStream input(&reader);
  for (int i = 0; i < kMostFields; ++i) {
    const uint32_t tag = input.ReadTag();
    if (uint32_t size = 0; tag == kModuleTag && input.ReadVarint32(&size) && size <= kMaxKeyBytes) {
      std::string job;
      return input.ReadString(&job, static_cast<int>(size)) ? job : "";
    }
    if (tag == kModuleTag || WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_START_GROUP ||
        !WireFormatLite::SkipField(&input, tag))
      break;
  }
  return "";
}

grpc::ByteBuffer ToBuffer(const CompileAnswer& answer) {
  using Owner = std::shared_ptr<const CachedResult>;
  const std::string& rest = answer.rest->result;
  const std::array slices = {
      grpc::Slice(answer.head),
      grpc::Slice(
          const_cast<char*>(rest.data()), rest.size(), [](void* owner) { delete static_cast<Owner*>(owner); },
          new Owner(answer.rest))};
  return {slices.data(), slices.size()};
}

}  // namespace

// The poller deletes it once gRPC has said both that it is over and that its last operation is done.
struct CompileEndpoint::Call {
  enum class Step : uint8_t { kArrived, kRead, kAnswered, kOver };
  struct Event {
    Call* call;
    Step step;
  };

  void Finish(const Status& status) {
    grpc.AddTrailingMetadata(kRequestIdTrailer, context.request_id);
    if (retry_after) {
      grpc.AddTrailingMetadata(kRetryTrailer, std::to_string(retry_after->count()));
    } else if (absl::IsResourceExhausted(status)) {
      ForbidRetry(grpc);
    }
    stream.Finish(ToGrpc(status), &answered);
  }

  grpc::GenericServerContext grpc;
  grpc::GenericServerAsyncReaderWriter stream{&grpc};
  grpc::ByteBuffer request;
  grpc::ByteBuffer surplus;
  int requests = 0;  // That have been read whole.
  bool is_announced = false;
  size_t announced_bytes = kAssumedBytes;
  std::optional<std::chrono::milliseconds> retry_after;  // Set if it finds no room.
  std::stop_source stop;
  CallContext context{.stop = stop.get_token()};
  Event arrived{this, Step::kArrived};
  Event read{this, Step::kRead};
  Event answered{this, Step::kAnswered};
  Event over{this, Step::kOver};
  int endings_left = 2;
};

CompileEndpoint::CompileEndpoint(PoolLimits limits, size_t max_request_bytes, Service& service,
                                 Authenticator& authenticator, RefusalLog& refusals)
    : max_queue_bytes_(limits.queue.bytes),
      max_request_bytes_(max_request_bytes),
      service_(service),
      authenticator_(authenticator),
      refusals_(refusals),
      lanes_(limits, service) {}

void CompileEndpoint::Close() {
  if (const std::scoped_lock lock(events_mutex_); events_ && !std::exchange(events_closed_, true))
    events_->Shutdown();
  if (poller_.joinable()) poller_.join();
}

void CompileEndpoint::Register(grpc::ServerBuilder& builder) {
  builder.RegisterAsyncGenericService(&generic_);
  events_ = builder.AddCompletionQueue();
}

void CompileEndpoint::Start() {
  AwaitCall();
  poller_ = std::jthread([this] { Poll(); });
}

void CompileEndpoint::AwaitCall() {
  auto* call = new Call;
  call->grpc.AsyncNotifyWhenDone(&call->over);
  generic_.RequestCall(&call->grpc, &call->stream, events_.get(), events_.get(), &call->arrived);
}

void CompileEndpoint::Poll() {
  using enum Call::Step;
  void* tag = nullptr;
  bool ok = false;
  while (events_->Next(&tag, &ok)) {
    const auto [call, step] = *static_cast<Call::Event*>(tag);
    const std::scoped_lock lock(events_mutex_);
    if (step == kArrived && !ok) {
      delete call;  // It never began, so nothing more comes.
    } else if (step == kAnswered || step == kOver || events_closed_) {
      if (step == kOver && call->grpc.IsCancelled()) call->stop.request_stop();
      if (--call->endings_left == 0) delete call;
    } else if (step == kArrived) {
      AwaitCall();
      Welcome(*call);
    } else {
      Receive(*call, ok);
    }
  }
}

void CompileEndpoint::Welcome(Call& call) {
  NameBuild(call.grpc);
  if (call.grpc.method() != kCompileMethod) {
    call.Finish(absl::UnimplementedError("this server has no method " + Cite(call.grpc.method())));
  } else if (const Status admitted = Admit(call); !admitted.ok()) {
    Refuse(call, admitted);
  }
}

Status CompileEndpoint::Admit(Call& call) {
  GK_ASSIGN_OR_RETURN(call.context.caller, authenticator_.Identify(call.grpc));
  call.context.deadline = call.grpc.deadline();
  lanes_.callers().NoteRequest(call.context.caller.name);
  const auto& headers = call.grpc.client_metadata();
  if (const auto header = headers.find(kRequestBytesHeader); header != headers.end()) {
    call.is_announced = true;
    if (!absl::SimpleAtoi({header->second.data(), header->second.size()}, &call.announced_bytes))
      return Invalid("the header {} is not a number", kRequestBytesHeader);
    if (call.announced_bytes > max_request_bytes_) {
      return absl::ResourceExhaustedError(
          fmt::format("a request of {} bytes is over the server's limit of {}", call.announced_bytes,
                      max_request_bytes_));
    }
  }
  GK_RETURN_IF_ERROR(CheckRoom(call, call.announced_bytes));
  arriving_bytes_ += call.announced_bytes;
  arrivals_[call.context.caller.name].bytes += call.announced_bytes;
  StartReading(call);
  return OkStatus();
}

Status CompileEndpoint::CheckRoom(Call& call, size_t bytes) {
  // Large requests share the queue's room as they travel. Small ones have as much again, so that they still
  // get in.
  const bool is_small = bytes <= kSmallRequestBytes;
  const size_t held = arriving_bytes_ + lanes_.queued_bytes();
  const size_t room = is_small ? RoomForRequests(max_queue_bytes_, max_request_bytes_) : max_queue_bytes_;
  // What a caller has under way counts twice against it, so that one who stalls leaves room for the others.
  const auto own = arrivals_.find(call.context.caller.name);
  if (held > 0 && held + (own == arrivals_.end() ? 0 : own->second.bytes) + bytes > room) {
    return Busy(call, absl::ResourceExhaustedError(fmt::format(
                          "requests of {} bytes are arriving or waiting; try again later", held)));
  }
  return OkStatus();
}

void CompileEndpoint::StartReading(Call& call) {
  Arrivals& own = arrivals_[call.context.caller.name];
  if (!call.is_announced) {
    if (own.unannounced == kMostUnannounced) return own.waiting.push_back(&call);
    ++own.unannounced;
  }
  call.stream.Read(&call.request, &call.read);
}

void CompileEndpoint::Receive(Call& call, bool has_read_one) {
  // An answer that overtakes the request's end resets the stream, and a proxy may then drop it.
  if (has_read_one && ++call.requests == 1) return call.stream.Read(&call.surplus, &call.read);
  NoteRead(call);
  call.surplus.Clear();
  if (call.requests == 0)
    return Refuse(call, absl::CancelledError("no whole request came within the limit of size"));
  if (call.requests > 1)
    return Refuse(call, absl::UnimplementedError("Compile takes one request, not a stream"));
  if (const size_t bytes = call.request.Length(); bytes > call.announced_bytes) {
    if (const Status room = CheckRoom(call, bytes); !room.ok()) return Refuse(call, room);
  }
  Enqueue(call);
}

void CompileEndpoint::NoteRead(const Call& call) {
  Arrivals& own = arrivals_[call.context.caller.name];
  arriving_bytes_ -= call.announced_bytes;
  own.bytes -= call.announced_bytes;
  if (!call.is_announced) {
    --own.unannounced;
    if (!own.waiting.empty()) {
      StartReading(*own.waiting.front());
      own.waiting.pop_front();
    }
  }
  if (own.bytes == 0) arrivals_.erase(call.context.caller.name);
}

void CompileEndpoint::Enqueue(Call& call) {
  const auto take_bytes = [&call] {
    grpc::Slice bytes;
    std::ignore = call.request.DumpToSingleSlice(&bytes);  // It has been read, and so cannot fail.
    call.request.Clear();
    return bytes;
  };
  const auto respond = [&call](const StatusOr<CompileAnswer>& answer) {
    if (!answer.ok()) return call.Finish(answer.status());
    call.stream.WriteAndFinish(ToBuffer(*answer), {}, grpc::Status::OK, &call.answered);
  };
  const auto refuse = [this, &call](const Status& status) {
    Refuse(call, absl::IsResourceExhausted(status) ? Busy(call, status) : status);
  };
  lanes_.Submit({.context = call.context,
                 .job = PeekAtJob(call.request),
                 .size = call.request.Length(),
                 .take_bytes = take_bytes,
                 .respond = respond,
                 .refuse = refuse});
}

Status CompileEndpoint::Busy(Call& call, const Status& status) {
  lanes_.callers().NoteRefusal(call.context.caller.name);
  call.retry_after = lanes_.load().retry_after;
  return status;
}

void CompileEndpoint::Refuse(Call& call, const Status& status) {
  service_.metrics().RequestEnded(status.code());
  if (absl::IsUnauthenticated(status)) service_.metrics().CallDenied(status.code());
  refusals_.Note(call.context.request_id, call.grpc.peer(), status);
  call.request.Clear();
  call.Finish(status);
}

}  // namespace graphkiln
