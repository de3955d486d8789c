#include "client/cpp/channel.h"

#include <absl/strings/numbers.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "core/base/build_name.h"
#include "core/formats/headers.h"
#include "core/formats/pem_files.h"

namespace graphkiln::client {
namespace {

StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ToGrpc(const Credentials& credentials) {
  if (!UsesTls(credentials)) return grpc::InsecureChannelCredentials();
  if (credentials.tls_cert.empty() != credentials.tls_key.empty())
    return Invalid("--tls-cert and --tls-key go together");
  grpc::SslCredentialsOptions tls;
  if (!credentials.tls_ca.empty()) {
    GK_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadCertificates(credentials.tls_ca));
  }
  if (!credentials.tls_cert.empty()) {
    GK_ASSIGN_OR_RETURN(const PemIdentity identity, ReadIdentity(credentials.tls_cert, credentials.tls_key));
    tls.pem_cert_chain = identity.certificates;
    tls.pem_private_key = identity.key;
  }
  return grpc::SslCredentials(tls);
}

}  // namespace

bool UsesTls(const Credentials& credentials) {
  return credentials.tls ||
         !(credentials.tls_ca + credentials.tls_cert + credentials.tls_key + credentials.tls_server_name)
              .empty();
}

StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                     const Credentials& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);           // The default is 4 MB.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // A cluster's https_proxy is for the internet.
  arguments.SetUserAgentPrefix(BuildName());
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // During a call, pings find a server whose machine has gone.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!credentials.tls_server_name.empty()) arguments.SetSslTargetNameOverride(credentials.tls_server_name);
  GK_ASSIGN_OR_RETURN(const auto grpc_credentials, ToGrpc(credentials));
  return grpc::CreateCustomChannel(address, grpc_credentials, arguments);
}

Attempt TryCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                const std::string& request, const std::map<std::string, std::string>& headers,
                std::chrono::system_clock::time_point deadline) {
  grpc::ClientContext context;
  context.set_deadline(deadline);
  for (const auto& [name, value] : headers) context.AddMetadata(name, value);
  const grpc::Slice payload(request);
  grpc::CompletionQueue queue;
  const auto call =
      grpc::GenericStub(channel).PrepareUnaryCall(&context, path, grpc::ByteBuffer(&payload, 1), &queue);
  grpc::ByteBuffer response;
  grpc::Status status;
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);

  grpc::Slice bytes;
  if (status.ok()) status = response.DumpToSingleSlice(&bytes);
  if (status.ok()) return {std::string(bytes.begin(), bytes.end())};

  const Status error(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto pushback = trailers.find(kRetryTrailer); pushback != trailers.end()) {
    // By gRPC's rules, one that is negative or no number forbids a retry.
    int32_t wait = 0;
    if (!absl::SimpleAtoi({pushback->second.data(), pushback->second.size()}, &wait) || wait < 0)
      return {error};
    return {error, std::chrono::milliseconds(wait)};
  }
  const bool is_reset =
      (absl::IsInternal(error) || absl::IsUnknown(error)) && !trailers.contains(kRequestIdTrailer);
  return {error, std::nullopt, is_reset || absl::IsUnavailable(error) || absl::IsCancelled(error)};
}

}  // namespace graphkiln::client
