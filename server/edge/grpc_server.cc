#include "server/edge/grpc_server.h"

#include <atomic>
#include <chrono>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include "server/edge/compile_endpoint.h"
#include "server/edge/listener.h"
#include "server/edge/rank_endpoint.h"
#include "server/edge/self_check.h"
#include "server/edge/short_calls.h"
#include "server/edge/status_pages.h"
#include "server/edge/tls.h"
#include "server/log.h"
#include "server/process_readings.h"

namespace graphkiln {
namespace {

// For answers still on their way, and for streams such as a health watch, which never end by themselves.
constexpr std::chrono::seconds kShutdownGrace(5);

// For the status pages' connections, and each thread's files and C compiler.
size_t DescriptorsToReserve(size_t threads) { return 64 + 8 * threads; }

Status CheckExposure(const Address& address, const SecurityOptions& security, spdlog::logger& log) {
  if (address.is_loopback()) return OkStatus();
  if (!security.authenticates() && !security.allow_unauthenticated) {
    return Invalid(
        "anyone who reaches {} could use this server; give --token-file or --tls-client-ca, or else "
        "--allow-unauthenticated",
        address.text());
  }
  if (security.tls_cert.empty()) log.warn("without TLS, graphs and tokens cross the network unencrypted");
  return OkStatus();
}

class RunningServer final : public GrpcServer {
 public:
  RunningServer(const ServerOptions& options, Service& service)
      : options_(options),
        service_(service),
        transport_(options_.security, service.log()),
        authenticator_(options.security, service.log()),
        refusals_(service.log()),
        short_calls_(service, authenticator_, refusals_),
        rank_checks_(short_calls_, service.ranks()),
        compiles_(options.pool, options.max_request_bytes, service, authenticator_, refusals_),
        listener_(DescriptorsToReserve(options.pool.threads), refusals_),
        pages_({.metrics = [this] { return MetricsPage(); },
                .check_health = [this] { return CheckHealth(); },
                .is_ready = [this] { return is_ready_.load(); }}) {}

  ~RunningServer() override {
    if (!server_) return;
    Withdraw();
    rank_checks_.Drain();
    compiles_.Drain();
    self_check_.Stop();
    listener_.Stop();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    compiles_.Close();
    rank_checks_.Close();
  }

  void Withdraw() override {
    is_ready_ = false;
    server_->GetHealthCheckService()->Shutdown();
  }

  const std::string& address() const override { return address_; }
  const std::string& metrics_address() const override { return metrics_address_; }

  Status Listen() {
    if (!options_.security.operator_cert_names.empty() && options_.security.tls_client_ca.empty())
      return Invalid("--operator-cert-names needs --tls-client-ca");
    std::optional<Address> address;
    if (options_.listen != "private") {
      GK_ASSIGN_OR_RETURN(address, Address::Parse("--listen", options_.listen));
      GK_RETURN_IF_ERROR(CheckExposure(*address, options_.security, service_.log()));
    }
    GK_RETURN_IF_ERROR(authenticator_.ReadTokens());
    GK_ASSIGN_OR_RETURN(const auto credentials, transport_.MakeCredentials());
    if (!options_.metrics_listen.empty() && options_.metrics_listen != "off") {
      GK_ASSIGN_OR_RETURN(const Address wanted, Address::Parse("--metrics-listen", options_.metrics_listen));
      GK_ASSIGN_OR_RETURN(const Address taken, pages_.Listen(wanted));
      metrics_address_ = taken.text();
    }
    GK_ASSIGN_OR_RETURN(address_, address ? listener_.Bind(*address) : listener_.BindPrivately());
    return ServeGrpc(credentials);
  }

 private:
  Status ServeGrpc(const std::shared_ptr<grpc::ServerCredentials>& credentials) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
    // Pings find a peer whose machine has gone. Jobs keep their connections between calls, so idle ones count
    // too.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 300'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    // By default a client may ping only every five minutes.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 10'000);
    builder.SetMaxReceiveMessageSize(options_.max_request_bytes);
    builder.RegisterService(&short_calls_);
    compiles_.Register(builder);
    rank_checks_.Register(builder);
    server_ = builder.BuildAndStart();
    if (!server_) return Internal("gRPC could not start");

    server_->GetHealthCheckService()->SetServingStatus(v1::Compiler::service_full_name(), true);
    compiles_.Start();
    rank_checks_.Start();
    listener_.Start([this](int listening, int connection) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters{listening,
                                                                                         connection};
      acceptor_->HandleNewConnection(&parameters);
    });
    self_check_.Start(*server_);
    is_ready_ = true;
    return OkStatus();
  }

  Status CheckHealth() const {
    GK_RETURN_IF_ERROR(listener_.CheckAccepting());
    return self_check_.Run();
  }

  std::string MetricsPage() const {
    const PoolLoad load = compiles_.load();
    std::vector<Reading> readings = {
        {"graphkiln_ready", "1 while the server wants new calls.", is_ready_.load()},
        {"graphkiln_threads", "Threads for compiles.", options_.pool.threads},
        {"graphkiln_busy_threads", "Threads that are at work on a compile or its kernels.", load.busy},
        {"graphkiln_max_memory_bytes", "Memory for the whole server.", options_.max_memory_bytes},
        {"graphkiln_queue_depth", "Compile requests that wait for a thread.", load.queued},
        {"graphkiln_queue_max_depth", "How many compile requests may wait.", options_.pool.queue.requests},
        {"graphkiln_queue_size_bytes", "Size of the compile requests that wait.", load.queued_bytes},
        {"graphkiln_refused_connections_total", "Connections that were closed for want of file descriptors.",
         listener_.refused()},
        {"graphkiln_dropped_log_lines_total", "Lines of the log that standard error did not take.",
         DroppedLines(service_.log())},
    };
    std::ranges::move(compiles_.Read(), std::back_inserter(readings));
    std::ranges::move(service_.ReadLevels(), std::back_inserter(readings));
    std::ranges::move(ReadProcess(), std::back_inserter(readings));
    return service_.metrics().Page(readings);
  }

  const ServerOptions options_;
  Service& service_;
  std::atomic<bool> is_ready_ = false;
  std::string address_;
  std::string metrics_address_;
  Transport transport_;
  Authenticator authenticator_;
  RefusalLog refusals_;
  ShortCalls short_calls_;
  RankEndpoint rank_checks_;
  CompileEndpoint compiles_;
  Listener listener_;
  SelfCheck self_check_;
  StatusPages pages_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;  // Last, since it must go before its services and their queue.
};

}  // namespace

StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServerOptions& options, Service& service) {
  auto server = std::make_unique<RunningServer>(options, service);
  GK_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace graphkiln
