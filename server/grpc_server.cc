#include "server/grpc_server.h"

#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <prometheus/exposer.h>
#include <prometheus/registry.h>
#include <re2/re2.h>

#include "core/base/text.h"
#include "graphkiln/v1/compiler.grpc.pb.h"

namespace graphkiln {
namespace {

// Status text travels percent-encoded in at most 8 KB of headers, and is lost if it does not fit.
constexpr size_t kMaxStatusBytes = 2400;
// For answers still on their way, and for streams such as a health watch, which never end by themselves.
constexpr std::chrono::seconds kShutdownGrace(5);

grpc::Status ToGrpc(const Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Shorten(Message(status), kMaxStatusBytes)};
}

// gRPC would take a missing port for 443, and the metrics server a missing host for every interface.
Status CheckAddress(std::string_view option, const std::string& address) {
  constexpr int kLastPort = 65535;
  int port = 0;
  if (RE2::FullMatch(address, R"((?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5}))", &port) && port <= kLastPort)
    return OkStatus();
  return Invalid("{} needs HOST:PORT, not {}", option, Cite(address));
}

std::string WithPort(const std::string& address, int port) {
  return address.substr(0, address.rfind(':') + 1) + std::to_string(port);
}

// Compile takes raw bytes from a completion queue, so that parsing happens on the pool and a bad request gets
// a real message. The other calls are short, and run on gRPC's own threads.
class Endpoints final : public v1::Compiler::WithRawMethod_Compile<v1::Compiler::Service> {
 public:
  explicit Endpoints(graphkiln::Service& service) : service_(service) {}

  grpc::Status ListPasses(grpc::ServerContext* /*context*/, const v1::ListPassesRequest* /*request*/,
                          v1::ListPassesResponse* response) override {
    *response = graphkiln::Service::ListPasses();
    return grpc::Status::OK;
  }

  grpc::Status ListRecords(grpc::ServerContext* /*context*/, const v1::ListRecordsRequest* request,
                           v1::ListRecordsResponse* response) override {
    *response = service_.ListRecords(*request);
    return grpc::Status::OK;
  }

  grpc::Status ExportRecords(grpc::ServerContext* /*context*/, const v1::ExportRecordsRequest* request,
                             v1::ExportRecordsResponse* response) override {
    return Give(service_.ExportRecords(*request), *response);
  }

  grpc::Status CheckRanks(grpc::ServerContext* /*context*/, const v1::CheckRanksRequest* request,
                          v1::CheckRanksResponse* response) override {
    return Give(service_.CheckRanks(*request), *response);
  }

 private:
  template <typename Response>
  static grpc::Status Give(StatusOr<Response> answer, Response& response) {
    if (!answer.ok()) return ToGrpc(answer.status());
    response = *std::move(answer);
    return grpc::Status::OK;
  }

  graphkiln::Service& service_;
};

// The completion queue gives it back twice: when a request has come, and when the answer has gone.
struct CompileCall {
  grpc::ServerContext context;
  grpc::ByteBuffer request;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder{&context};
  bool admitted = false;
};

class RunningServer final : public GrpcServer {
 public:
  RunningServer(const ServerOptions& options, Service& service)
      : service_(service),
        endpoints_(service),
        pool_(options.pool, [&service](size_t depth) { service.metrics().QueueDepthIs(depth); }) {}

  ~RunningServer() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    pool_.Drain();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    const std::scoped_lock lock(queue_mutex_);
    queue_closed_ = true;
    queue_->Shutdown();
  }

  const std::string& address() const override { return address_; }
  const std::string& metrics_address() const override { return metrics_address_; }

  Status ServeMetrics(const std::string& listen) {
    GK_RETURN_IF_ERROR(CheckAddress("--metrics-listen", listen));
    try {
      exposer_ = std::make_unique<prometheus::Exposer>(listen);
    } catch (const std::exception&) {
      return CannotListen("--metrics-listen", listen);
    }
    exposer_->RegisterCollectable(service_.metrics().registry());
    metrics_address_ = WithPort(listen, exposer_->GetListeningPorts().front());
    return OkStatus();
  }

  Status ServeGrpc(const ServerOptions& options) {
    GK_RETURN_IF_ERROR(CheckAddress("--listen", options.listen));
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers would share a port in silence.
    builder.SetMaxReceiveMessageSize(options.max_request_bytes);
    builder.RegisterService(&endpoints_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) return CannotListen("--listen", options.listen);

    address_ = WithPort(options.listen, port);
    server_->GetHealthCheckService()->SetServingStatus(v1::Compiler::service_full_name(), true);
    AwaitCall();
    poller_ = std::jthread([this] { Poll(); });
    return OkStatus();
  }

 private:
  static Status CannotListen(std::string_view option, std::string_view address) {
    return absl::UnavailableError(fmt::format(
        "cannot listen on {} ({}): the port is taken, or the host is not this machine", address, option));
  }

  void AwaitCall() {
    auto* call = new CompileCall;
    endpoints_.RequestCompile(&call->context, &call->request, &call->responder, queue_.get(), queue_.get(),
                              call);
  }

  void Poll() {
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) {
      auto* call = static_cast<CompileCall*>(tag);
      const std::scoped_lock lock(queue_mutex_);
      if (ok && !call->admitted && !queue_closed_) {
        AwaitCall();
        Admit(*call);
      } else {
        delete call;
      }
    }
  }

  void Admit(CompileCall& call) {
    call.admitted = true;
    const Status queued = pool_.Submit(call.request.Length(), [this, &call] { Answer(call); });
    if (absl::IsResourceExhausted(queued)) call.context.AddTrailingMetadata("grpc-retry-pushback-ms", "200");
    if (!queued.ok()) Refuse(call, queued);
  }

  void Answer(CompileCall& call) {
    if (call.context.deadline() < std::chrono::system_clock::now()) {
      return Refuse(call, absl::DeadlineExceededError("the deadline passed while the request was queued"));
    }
    grpc::Slice request;
    if (!call.request.DumpToSingleSlice(&request).ok())
      return Refuse(call, Invalid("the call carries no request"));
    call.request.Clear();
    service_.Compile({reinterpret_cast<const char*>(request.begin()), request.size()},
                     [&call](const StatusOr<std::string>& answer) {
                       if (!answer.ok())
                         return call.responder.FinishWithError(ToGrpc(answer.status()), &call);
                       const grpc::Slice response(*answer);
                       call.responder.Finish(grpc::ByteBuffer(&response, 1), grpc::Status::OK, &call);
                     });
  }

  void Refuse(CompileCall& call, const Status& status) {
    service_.NoteRefusal(status);
    call.responder.FinishWithError(ToGrpc(status), &call);
  }

  Service& service_;
  Endpoints endpoints_;
  ThreadPool pool_;
  std::unique_ptr<prometheus::Exposer> exposer_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
  std::string metrics_address_;
  std::mutex queue_mutex_;
  bool queue_closed_ = false;  // Guarded by queue_mutex_: starting anything on a closed queue aborts.
  std::jthread poller_;        // Last, so that it has emptied the queue before the rest goes.
};

}  // namespace

StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServerOptions& options, Service& service) {
  auto server = std::make_unique<RunningServer>(options, service);
  if (!options.metrics_listen.empty()) GK_RETURN_IF_ERROR(server->ServeMetrics(options.metrics_listen));
  GK_RETURN_IF_ERROR(server->ServeGrpc(options));
  return server;
}

}  // namespace graphkiln
