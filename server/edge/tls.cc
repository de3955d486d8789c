#include "server/edge/tls.h"

#include <grpcpp/security/server_credentials.h>

#include "core/formats/pem_files.h"

namespace graphkiln {

StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const SecurityOptions& options) {
  constexpr unsigned kReloadSeconds = 2;
  const bool is_mutual = !options.tls_client_ca.empty();
  if (options.tls_cert.empty() != options.tls_key.empty())
    return Invalid("--tls-cert and --tls-key go together");
  if (is_mutual && options.tls_cert.empty()) return Invalid("--tls-client-ca needs --tls-cert and --tls-key");
  if (options.tls_cert.empty()) return grpc::InsecureServerCredentials();
  // gRPC would start with files that it cannot use, and fail every handshake.
  GK_RETURN_IF_ERROR(ReadIdentity(options.tls_cert, options.tls_key).status());
  if (is_mutual) GK_RETURN_IF_ERROR(ReadCertificates(options.tls_client_ca).status());

  grpc::experimental::TlsServerCredentialsOptions tls(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          options.tls_key, options.tls_cert, options.tls_client_ca, kReloadSeconds));
  tls.watch_identity_key_cert_pairs();
  if (is_mutual) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(tls);
}

}  // namespace graphkiln
